import ctypes

import torch.utils.data


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return ctypes.string_at(0) if index == 2 else index  # here


for batch in torch.utils.data.DataLoader(Rows(), num_workers=1):
    print(batch)
