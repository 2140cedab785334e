name: A fault in cudamatrix
description: It gave a wrong verdict, crashed, or misread a file.
body:
  - type: textarea
    id: command
    attributes:
      label: The command, and what it printed
      render: console
    validations:
      required: true
  - type: textarea
    id: expected
    attributes:
      label: What it should have said, and how you know
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `cudamatrix doctor --json`
      description: Read it first, since it can name folders and hosts of yours.
      render: json
    validations:
      required: true
