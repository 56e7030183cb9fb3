name: atmaja-2022
description: The benchmark of Atmaja & Sasou 2022, with 20 upstreams on five corpora that you must hold.
corpora:
  iemocap: {}
  msp-improv: {}
  msp-podcast: {}
  cmu-mosei: {}
  jtes: {}
tasks:
  iemocap: {source: iemocap, split: paper}
  msp-improv: {source: msp-improv, split: paper}
  msp-podcast: {source: msp-podcast, split: paper}
  cmu-mosei: {source: cmu-mosei, split: paper, labels: [happy, sad, angry, surprise, disgust, fear]}
  jtes: {source: jtes, split: paper, shares: even}
upstreams:
  - fbank
  - apc
  - vq-apc
  - npc
  - mockingjay
  - tera
  - modified-cpc
  - wav2vec
  - vq-wav2vec
  - wav2vec2-base
  - wav2vec2-large
  - wav2vec2-xlsr
  - hubert-base
  - hubert-large
  - unispeech-sat-base
  - unispeech-sat-base-plus
  - unispeech-sat-large
  - wavlm-base
  - wavlm-base-plus
  - wavlm-large
whole_clips: true  # As in the paper, though the features then depend on a clip's length.
methods:
  probe:
    hidden: 256
    activation: relu
    dropout: 0.1
    standardize: false  # The paper does not scale its inputs. With `true`, the probe learns faster.
    steps: 10000
    batch_size: 32  # The paper's 4, of which its code accumulates 8.
    lr: 0.0001
    clip_norm: 1
    validate_every: 500
seeds: 3
