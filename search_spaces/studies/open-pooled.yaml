name: open-pooled
description: Each of four open corpora as the target of the other three, with no target label.
corpora:
  emodb: {}
  ravdess: {}
  nemo: {}
  banglaser: {}
tasks:
  # All four were recorded with a similar number of clips for each emotion.
  open: {leave_one_out: [emodb, ravdess, nemo, banglaser], shares: even}
upstreams: [whisper-base]
methods:
  linear: {}
  standardize: {}
  auto: {}
  source: {}
  adabn: {}
  sot: {}
  sot-searched: {method: sot, search: {trials: 30}}
seeds: 3
