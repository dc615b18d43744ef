# @package _global_
# What the three stages share. hydra 1.0 merges this last, so a key belongs either here or in the stages' files.

hydra:
  run:
    dir: .  # by default hydra moves to a new folder for each run, where no relative path or checkpoint is found
  output_subdir: null

common:
  user_dir: fairseq_user_dir
  reset_logging: true  # fairseq's format, not hydra's
  log_format: simple
  log_interval: 100

task:
  _name: unify_speech_text_task
  prepared: prepared  # the --out of polyfeed prepare
  valid_data: valid.tsv
  max_tgt_length: 128
  speed_factors: "0.9,1.0,1.1"

model:
  _name: mmspeech_tiny

criterion:
  _name: speech_pretrain_loss
  label_smoothing: 0.1

optimizer:
  _name: adam

lr_scheduler:
  _name: fixed
