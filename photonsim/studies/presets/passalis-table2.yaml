paper: >-
  Passalis, Mourgias-Alexandris, Tsakyridis, Pleros and Tefas, "Variance Preserving Initialization for
  Training Deep Neuromorphic Photonic Networks with Sinusoidal Activations", Table 2. Its "iterations" are read as epochs.
data: fashion-mnist
model: {kind: cnn4}
recipe: {optimizer: adam, learning_rate: 1e-3, schedule: step, epochs: 40}
inits: [relu, xavier, operating_point, variance_preserving]
seeds: [0, 1, 2]
training: [ex_situ]
chips: [ideal]
cases:
  - name: cnn4
    published:
      relu: {train_error_pct: 10.61, test_error_pct: 10.28}
      xavier: {train_error_pct: 12.62, test_error_pct: 12.28}
      variance_preserving: {train_error_pct: 11.84, test_error_pct: 11.71}
  - name: cnn6 # hours for each run on a CPU
    model: {kind: cnn6}
    published:
      relu: {train_error_pct: 5.62, test_error_pct: 6.56}
      xavier: {train_error_pct: 6.83, test_error_pct: 7.44}
      variance_preserving: {train_error_pct: 6.12, test_error_pct: 7.11}
