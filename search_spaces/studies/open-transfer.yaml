name: open-transfer
description: Adaptation between EmoDB, RAVDESS and nEMO, with no target label.
corpora:
  emodb: {}
  ravdess: {}
  nemo: {}
tasks:
  ravdess-to-emodb: {source: ravdess, target: emodb, shares: even}
  ravdess-to-nemo: {source: ravdess, target: nemo, shares: even}
  emodb-to-ravdess: {source: emodb, target: ravdess, shares: even}
  emodb-to-nemo: {source: emodb, target: nemo, shares: even}
  nemo-to-emodb: {source: nemo, target: emodb, shares: even}
  nemo-to-ravdess: {source: nemo, target: ravdess, shares: even}
upstreams: [whisper-base]
methods:
  linear: {}
  standardize: {}
  coral: {}
  auto: {}
  source: {encoder: mlp, search: {trials: 30}}
  adabn: {encoder: mlp, search: {trials: 30}}
  dat: {encoder: mlp, search: {trials: 30}}
  dasl: {encoder: mlp, search: {trials: 30}}
  sot: {encoder: mlp, search: {trials: 30}}
  # What is left of SOT without its two losses: batch statistics that both domains share.
  sot-batches-only: {method: sot, encoder: mlp, eta: 0, mu: 0, search: {space: source, trials: 30}}
seeds: 3
