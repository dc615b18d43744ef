# @package _global_
# Stage 1: noised phones to text.

defaults:
  - shared
  - hydra/job_logging: stdout

task:
  train_stage: 1

checkpoint:
  save_dir: stage1

dataset:
  batch_size: 16

optimization:
  lr: [0.001]
  max_update: 1000
