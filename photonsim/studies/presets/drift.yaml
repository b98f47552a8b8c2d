# A digitally trained network on a chip that warms for 100 minutes: left alone, recalibrated, or trained on.
data: digits
model: {kind: mlp, hidden: [32, 32]}
pretrain: {learning_rate: 0.01, schedule: cosine, batch_size: 64, steps: 300}
recipe: {learning_rate: 0.003, batch_size: 64, steps: 100, checkpoints: 20}
lab: {seconds_per_step: 60}
inits: [operating_point]
training: [left alone, recalibrated, in_situ]
methods:
  left alone:
    mode: in_situ
    recipe: &idle {optimizer: sgd, learning_rate: 1e-30, batch_size: 1, steps: 100, checkpoints: 20} # moves no weight
  recalibrated:
    mode: in_situ
    recipe: *idle
    lab: {seconds_per_step: 60, recalibrate_every: 25}
seeds: [0, 1, 2, 3, 4, 5]
chips: [bank16]
sweep:
  drift.rate_k_per_h: [0, 0.5, 1, 2]
