paper: >-
  Passalis, Mourgias-Alexandris, Tsakyridis, Pleros and Tefas, "Variance Preserving Initialization for
  Training Deep Neuromorphic Photonic Networks with Sinusoidal Activations", Table 1.
data: mnist
model: {kind: cnn4}
recipe: {optimizer: adam, learning_rate: 1e-3, epochs: 10}
inits: [relu, xavier, operating_point, variance_preserving]
seeds: [0, 1, 2]
training: [ex_situ]
chips: [ideal]
cases:
  - name: cnn4
    published:
      relu: {train_error_pct: 0.49, test_error_pct: 0.79}
      xavier: {train_error_pct: 0.59, test_error_pct: 1.00}
      variance_preserving: {train_error_pct: 0.37, test_error_pct: 0.78}
