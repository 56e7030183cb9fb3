# The two weights that Zhang et al. 2023 vary in their Fig. 3.
eta: {low: 0.01,  high: 10, log: true}
mu:  {low: 0.001, high: 1,  log: true}
