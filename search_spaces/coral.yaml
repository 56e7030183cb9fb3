shrinkage: {low: 0.1,  high: 1000, log: true}  # times the penalty that validation chose
identity:  {low: 0.01, high: 100,  log: true}  # added to each covariance; paper: 1
