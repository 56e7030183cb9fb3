# How an encoder trains. The space of every method with an encoder includes this one.
lr:           {low: 0.001,    high: 0.03, log: true}
weight_decay: {low: 0.000001, high: 0.01, log: true}
noise:        {low: 0.5,      high: 2,    log: true}
