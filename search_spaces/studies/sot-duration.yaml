name: sot-duration
description: Task 3 of Zhang et al. 2023, from IEMOCAP to the shorter clips of CREMA-D.
corpora: [iemocap, crema-d]
tasks:
  iemocap-to-crema-d: {source: iemocap, target: crema-d}
upstreams: [hubert-base]
methods:
  source: {}
  dat: {}
  dasl: {}
  sot: {eta: 0.5, mu: 0.005}
  sot-no-ssl: {method: sot, eta: 0.5, mu: 0}
  sot-no-mot: {method: sot, eta: 0, mu: 0.005}
  sot-batches-only: {method: sot, eta: 0, mu: 0}
  sot-no-margin: {method: sot, eta: 0.5, mu: 0.005, margin: none}
  sot-hard-margin: {method: sot, eta: 0.5, mu: 0.005, margin: hard}
  sot-equation-7: {method: sot, eta: 0.5, mu: 0.005, plan: weighted}
  # The paper's way to eta and mu, which takes the target's labels.
  sot-oracle:
    method: sot
    eta: 0.5
    mu: 0.005
    search: {select: oracle, trials: 16, prune: false, space: sot-weights}
  # Controls that the paper lacks.
  adabn: {}
  standardize: {}
  coral: {}
  auto: {}
seeds: 3
