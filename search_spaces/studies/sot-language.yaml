name: sot-language
description: Task 1 of Zhang et al. 2023, from IEMOCAP to EmoDB.
corpora: [iemocap, emodb]
tasks:
  iemocap-to-emodb: {source: iemocap, target: emodb, shares: even}
upstreams: [hubert-base]
methods:
  source: {recipe: paper}
  dat: {recipe: paper}
  dasl: {recipe: paper}
  # The paper draws its batches without regard to the target's shares.
  sot: {recipe: paper, eta: 1, mu: 0.01, use_shares: false}
  sot-no-ssl: {method: sot, recipe: paper, eta: 1, mu: 0, use_shares: false}
  sot-no-mot: {method: sot, recipe: paper, eta: 0, mu: 0.01, use_shares: false}
  sot-batches-only: {method: sot, recipe: paper, eta: 0, mu: 0, use_shares: false}
  sot-no-margin: {method: sot, recipe: paper, eta: 1, mu: 0.01, margin: none, use_shares: false}
  sot-hard-margin: {method: sot, recipe: paper, eta: 1, mu: 0.01, margin: hard, use_shares: false}
  sot-equation-7: {method: sot, recipe: paper, eta: 1, mu: 0.01, plan: weighted, use_shares: false}
  # The paper's way to eta and mu, which takes the target's labels.
  sot-oracle:
    method: sot
    recipe: paper
    eta: 1
    mu: 0.01
    use_shares: false
    search: {select: oracle, trials: 16, prune: false, space: sot-weights}
  # Controls that the paper lacks.
  adabn: {recipe: paper}
  standardize: {}
  coral: {}
  auto: {}
seeds: 3
