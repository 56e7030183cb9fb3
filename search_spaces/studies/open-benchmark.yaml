name: open-benchmark
description: Probes within EmoDB, RAVDESS and nEMO, on five speaker-disjoint folds.
corpora:
  emodb: {}
  ravdess: {}
  nemo: {}
tasks:
  emodb: {source: emodb, folds: 5, shares: even}
  ravdess: {source: ravdess, folds: 5, shares: even}
  nemo: {source: nemo, folds: 5, shares: even}
upstreams: [fbank, whisper-tiny, whisper-base, whisper-small, wav2vec2-base-960h]
methods:
  linear: {}
  probe: {steps: 2000}
seeds: 3
