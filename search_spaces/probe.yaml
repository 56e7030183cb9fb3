lr:      {low: 0.00001, high: 0.01, log: true}  # paper: 0.0001
hidden:  {low: 32,      high: 1024, log: true}  # paper: 256
dropout: {low: 0,       high: 0.6}              # paper: 0.1
