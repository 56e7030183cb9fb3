shrinkage: {low: 0.1, high: 1000, log: true}  # times the penalty that validation chose
