name: open-transfer
description: Adaptation between EmoDB, RAVDESS and nEMO, with no target label.
corpora:
  emodb: {}
  ravdess: {}
  nemo: {}
tasks:
  ravdess-to-emodb: {source: ravdess, target: emodb}
  ravdess-to-nemo: {source: ravdess, target: nemo}
  emodb-to-ravdess: {source: emodb, target: ravdess}
  emodb-to-nemo: {source: emodb, target: nemo}
  nemo-to-emodb: {source: nemo, target: emodb}
  nemo-to-ravdess: {source: nemo, target: ravdess}
upstreams: [whisper-base]
methods:
  source: {encoder: mlp}
  sot: {encoder: mlp, search: {space: sot, trials: 30}}
seeds: 3
