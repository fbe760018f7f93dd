"""The same density by the ordinary tools, each in blocks and with the norms worked out before."""

import numpy as np
import torch


def torch_blocks(rows, n_classes, bandwidth, dtype, block_rows):
    """For equal classes of unit-length rows. Whole classes go into one product."""
    per_class = len(rows) // n_classes
    step = max(1, block_rows // per_class) * per_class
    rows = rows.to(dtype)

    def score(queries):
        scaled, sums = (queries / bandwidth**2).to(dtype), []
        for block in rows.split(step):
            sums.append((scaled @ block.T).float().view(len(queries), -1, per_class).logsumexp(2))
        return torch.cat(sums, 1) - 1 / bandwidth**2 - np.log(per_class)

    return score


def numpy_blocks(rows, n_classes, bandwidth):
    def score(queries):
        scaled, sums = queries / np.float32(bandwidth**2), []
        for block in np.split(rows, n_classes):
            logits = scaled @ block.T
            peaks = logits.max(1)
            logits -= peaks[:, None]
            sums.append(np.log(np.exp(logits, out=logits).mean(1)) + peaks)
        return np.stack(sums, 1) - 1 / bandwidth**2

    return score


def faiss_flat(rows):
    """Only the search for 256 neighbours, with no density."""
    import faiss

    index = faiss.IndexFlatIP(rows.shape[1])
    index.add(rows)
    return lambda queries: index.search(queries, 256)
