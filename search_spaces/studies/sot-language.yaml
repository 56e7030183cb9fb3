name: sot-language
description: Task 1 of Zhang et al. 2023, from IEMOCAP to EmoDB.
corpora: [iemocap, emodb]
tasks:
  iemocap-to-emodb: {source: iemocap, target: emodb}
upstreams: [hubert-base]
methods:
  source: {}
  dat: {}
  dasl: {}
  sot: {eta: 1, mu: 0.01}
  sot-no-ssl: {method: sot, eta: 1, mu: 0}
  sot-no-mot: {method: sot, eta: 0, mu: 0.01}
  sot-batches-only: {method: sot, eta: 0, mu: 0}
  sot-no-margin: {method: sot, eta: 1, mu: 0.01, margin: none}
  sot-hard-margin: {method: sot, eta: 1, mu: 0.01, margin: hard}
  sot-equation-7: {method: sot, eta: 1, mu: 0.01, plan: weighted}
  # The paper's way to eta and mu, which takes the target's labels.
  sot-oracle:
    method: sot
    eta: 1
    mu: 0.01
    search: {select: oracle, trials: 16, prune: false, space: sot-weights}
  # Controls that the paper lacks.
  adabn: {}
  standardize: {}
  coral: {}
  auto: {}
seeds: 3
