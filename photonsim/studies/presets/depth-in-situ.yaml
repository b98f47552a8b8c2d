# Twenty hidden layers, trained from scratch with every forward pass on the chip.
data: fashion-mnist
model: {kind: mlp, hidden: [128], repeat: 20}
recipe: {learning_rate: 3e-4, schedule: cosine, epochs: 1, checkpoints: 2}
inits: [operating_point]
training: [in_situ]
seeds: [0, 1, 2]
chips: [bank16]
