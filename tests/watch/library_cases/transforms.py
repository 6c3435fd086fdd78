import torch
import torch.nn.functional as F
from cases import expects
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import Resize


@expects("device-assert", origin="op", sample=6)
def mask_resized_by_a_transform_in_a_worker():
    class Resized(TensorDataset):
        def __getitem__(self, index):
            mask = Resize((8, 8))(self.tensors[0][index])  # cause
            return mask[0].long()

    masks, model = torch.randint(5, (16, 1, 12, 12), dtype=torch.uint8), torch.nn.Conv2d(3, 5, 1)
    masks[6, 0, 3:7, 3:7] = 255
    for mask in DataLoader(Resized(masks), 4, num_workers=2):
        F.cross_entropy(model(torch.randn(4, 3, 8, 8)), mask, ignore_index=255)
