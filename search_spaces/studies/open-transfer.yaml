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
  source: {}
  adabn: {}
  dat: {}
  dasl: {}
  sot: {}
  sot-no-transport: {method: sot, eta: 0}
  sot-no-margin: {method: sot, margin: none}
  sot-no-simsiam: {method: sot, mu: 0}
  sot-searched: {method: sot, search: {trials: 30}}
  # A baseline that is tuned as much.
  adabn-searched: {method: adabn, search: {trials: 30}}
seeds: 3
