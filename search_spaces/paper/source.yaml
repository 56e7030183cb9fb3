# How an encoder trains on frames that are not normalised. Stored searches depend on these ranges.
lr:           {low: 0.0003,   high: 0.003, log: true}
weight_decay: {low: 0.000001, high: 0.01,  log: true}
crop_seconds: {low: 0.3,      high: 3,     log: true}
