import threading

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"


def look_up():
    values = torch.ones(4, 5, device=device)
    found = values.gather(1, torch.tensor([[5]], device=device))  # here
    print((found + 1).cpu())


thread = threading.Thread(target=look_up)
thread.start()
thread.join()
