penalty:        {low: 0.0003, high: 0.03, log: true}  # of the source's classifier
anchor:         {low: 0.1,    high: 2,    log: true}  # its weight against self-training
target_penalty: {low: 0.1,    high: 3,    log: true}  # of the classifier on the target's own labels
