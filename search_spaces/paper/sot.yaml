# SOT's six values, around those of `recipe: paper`. Stored searches depend on these ranges.
b:            {low: 0.25,     high: 4,     log: true}  # the margin; paper: 1
scale:        {low: 1,        high: 25,    log: true}  # its sharpness; paper: 5
eta:          {low: 0.02,     high: 1,     log: true}  # weight of the transport loss; paper: 1
mu:           {low: 0.01,     high: 10,    log: true}  # weight of SimSiam; paper: 0.01
alpha:        {low: 0.01,     high: 0.2,   log: true}  # cost of the distance between embeddings; paper: 0.1
beta:         {low: 0.001,    high: 3,     log: true}  # cost of the distance between predictions; paper: 0.001
include: source
