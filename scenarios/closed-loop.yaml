# A fixed crowd: each user waits for an answer, pauses, and asks again. A slower server gets fewer requests.
target: localhost:8000
workload:
  prompt_tokens: {distribution: lognormal, mean: 150, stddev: 80, max: 380}
  output_tokens: {min: 20, max: 120}  # uniform
stages:
  - users: 32
    ramp: 20s  # they join evenly over this time
    think: 2s
    duration: 2m
seed: 7  # the same seed gives the same lengths
