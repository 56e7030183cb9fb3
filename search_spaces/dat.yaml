reversal:     {low: 0.01,     high: 3,     log: true}  # weight of the reversed gradient
# As for `source`.
lr:           {low: 0.0003,   high: 0.003, log: true}
weight_decay: {low: 0.000001, high: 0.01,  log: true}
crop_seconds: {low: 0.3,      high: 3,     log: true}
