# The stacks and workloads of five public bug reports. docs/reference.md describes every key.
version: 1

stacks:
  # fastai's AWD-LSTM, on a GTX 1080 Ti whose memory was 99.7% full.
  - torch: 1.4.0
    cuda: 10.1
    python: 3.7
    note: "fastai: CUDNN_STATUS_EXECUTION_FAILED in backward (release inferred)"

  # ALFRED, on a Titan RTX and an RTX 2080. Its reporters name their system's CUDA, but the
  # torch 1.1.0 that pip gave them brings CUDA 9.0.
  - torch: 1.1.0
    cuda: 9.0
    note: "ALFRED: CUDNN_STATUS_EXECUTION_FAILED on moving an LSTM to the GPU"
  - torch: 1.1.0
    cuda: 10.0
    note: "ALFRED: the likely cure, the same release with a CUDA that knows Turing"
  - torch: 1.5.1
    cuda: 10.2
    note: "ALFRED: failed, then ran unchanged. PyTorch: launch failure"
  - torch: 1.6.0
    cuda: 10.2
    note: "ALFRED: cured it. PyTorch: launch failure"

  # openspeech, on an RTX 2080 Ti, in pytorch/pytorch:1.7.0-cuda11.0-cudnn8-devel.
  - torch: 1.7.0
    cuda: 11.0
    python: 3.8
    note: "openspeech: NaN loss, then CUDNN_STATUS_EXECUTION_FAILED in the decoder"

  # MXNet, on a V100. Setting dropout to 0 cured it.
  - mxnet: 1.4.0
    cuda: 9.2
    python: 3.6
    note: "MXNet: CUDNN_STATUS_EXECUTION_FAILED in a BiLSTM with dropout (release inferred)"

  # PyTorch's "unspecified launch failure", on cards up to the RTX 3090. Most reporters ran
  # Windows, and a stack varies neither the system nor the driver: a pass here does not clear them.
  - torch: 1.2.0
    cuda: 10.0
    note: "PyTorch: fine for the first reporter, launch failure for two others"
  - torch: [1.3.0, 1.3.1]
    cuda: 10.1
    note: "PyTorch: launch failure at a random step"
  - torch: 1.4.0
    cuda: 10.0
    note: "PyTorch: launch failure at a random step"
  - torch: 1.5.0
    cuda: [9.2, 10.1, 10.2]
    note: "PyTorch: launch failure at a random step"
  - torch: 1.5.1
    cuda: 10.1
    note: "PyTorch: launch failure at a random step"

  - torch: auto
    note: "The control: the newest build that this GPU and driver support"

# The reporters' cards. With no GPU in the machine, predictions are made for these.
gpus: [GTX 1080 Ti, V100, RTX 2060, RTX 2080 Ti, Titan RTX, RTX 3090]

workloads:
  - smoke           # matrix product, convolution and an LSTM step, each against the CPU
  - lstm-to-gpu     # ALFRED
  - awd-lstm        # fastai
  - lstm-decoder    # openspeech
  - bilstm-dropout  # MXNet
  - char-word-rnn   # PyTorch
