# SOT's six values. The first trial takes the method's own.
b:            {low: 0.5,      high: 4,    log: true}  # the margin; paper: 1
scale:        {low: 1,        high: 25,   log: true}  # its sharpness; paper: 5
eta:          {low: 3,        high: 100,  log: true}  # weight of the transport loss; paper: 1
mu:           {low: 0.003,    high: 1,    log: true}  # weight of SimSiam; paper: 0.01
alpha:        {low: 0.002,    high: 0.1,  log: true}  # cost of the distance between embeddings; paper: 0.1
beta:         {low: 0.3,      high: 3,    log: true}  # cost of the distance to the source's label; paper: 0.001
include: source
