name: sot-noise
description: Task 2 of Zhang et al. 2023, from clean IEMOCAP to a held-out session with MUSAN added.
corpora: [iemocap]
tasks:
  iemocap-0db: {source: iemocap, split: sessions, noise: {snr_db: 0}}
  iemocap-5db: {source: iemocap, split: sessions, noise: {snr_db: 5}}
  iemocap-10db: {source: iemocap, split: sessions, noise: {snr_db: 10}}
upstreams: [hubert-base]
methods:
  source: {recipe: paper}
  dat: {recipe: paper}
  dasl: {recipe: paper}
  sot: {recipe: paper, eta: 0.5, mu: 0.01}
  sot-no-ssl: {method: sot, recipe: paper, eta: 0.5, mu: 0}
  sot-no-mot: {method: sot, recipe: paper, eta: 0, mu: 0.01}
  sot-batches-only: {method: sot, recipe: paper, eta: 0, mu: 0}
  sot-no-margin: {method: sot, recipe: paper, eta: 0.5, mu: 0.01, margin: none}
  sot-hard-margin: {method: sot, recipe: paper, eta: 0.5, mu: 0.01, margin: hard}
  sot-equation-7: {method: sot, recipe: paper, eta: 0.5, mu: 0.01, plan: weighted}
  # The paper's way to eta and mu, which takes the target's labels.
  sot-oracle:
    method: sot
    recipe: paper
    eta: 0.5
    mu: 0.01
    search: {select: oracle, trials: 16, prune: false, space: sot-weights}
  # Controls that the paper lacks.
  adabn: {recipe: paper}
  standardize: {}
  coral: {}
  auto: {}
seeds: 3
