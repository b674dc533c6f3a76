# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Usage: integrity.py DEVICE DEVICE [LARGEST]

Moves messages of 0 to LARGEST (16 MiB) bytes each way, by every operation of RC, UC and UD,
between unaligned and scattered buffers. Compares every byte, those around the pieces too.
"""

import random
import sys

import pyverbs.enums as e
from endpoint import MOST_SGES, QKEY, Endpoint, Region, connect, receive_request, send_request
from pyverbs.addr import AH

KIB, MIB = 1 << 10, 1 << 20
SIZES = [0, 1, 3, 64, 65, 2047, 2048, 2049, 4096, 4097, 64 * KIB + 5, MIB - 1, 16 * MIB]
MTU = 2048
GRH = 40
LONGEST_GAP = 5000
SLACK = (MOST_SGES + 1) * LONGEST_GAP + GRH
NOISE_PERIOD = 262147  # A prime, so that data in the wrong page or packet never matches.

rng = random.Random(1)
NOISE = rng.randbytes(NOISE_PERIOD)


def fill(region, length):
    """Puts fresh noise in the part of `region` that a message of `length` may touch."""
    start, length = rng.randrange(NOISE_PERIOD), length + SLACK
    noise = (NOISE[start:] + NOISE[:start]) * (length // NOISE_PERIOD + 1)
    region.bytes[:length] = memoryview(noise)[:length]
    return bytearray(region.bytes[:length])


def scatter(length, most):
    """Cuts `length` into (start, length) pieces with gaps, in no order of address."""
    cuts = sorted(rng.sample(range(1, length), min(most, length) - 1)) if length else []
    pieces, start = [], 0
    for low, high in zip([0, *cuts], [*cuts, length]):
        start += rng.randrange(1, LONGEST_GAP)
        pieces.append((start, high - low))
        start += high - low
    rng.shuffle(pieces)
    return pieces if length else []


class Side(Endpoint):
    most_sges = most_read_sges = MOST_SGES - 1
    inlines = True

    def __init__(self, name, largest, skew):
        super().__init__(name)
        self.region = Region(self.pd, largest + SLACK, skew)


def transfer(kind, opcode, length, sender, qp, peer, peer_qp):
    is_send, is_read = opcode == e.IBV_WR_SEND, opcode == e.IBV_WR_RDMA_READ
    notifies = is_send or opcode == e.IBV_WR_RDMA_WRITE_WITH_IMM
    local = scatter(length, sender.most_read_sges if is_read else sender.most_sges)
    remote = scatter(length, peer.most_sges if is_send else 1)
    mine, theirs = fill(sender.region, length), fill(peer.region, length)

    source, target = ((theirs, remote), (mine, local))[:: 1 if is_read else -1]
    message = memoryview(b"".join(source[0][start : start + size] for start, size in source[1]))
    for start, size in target[1]:
        target[0][start : start + size], message = message[:size], message[size:]

    request = send_request(opcode, sender.region.sges(local))
    header = []
    if kind == e.IBV_QPT_UD:
        path = AH(sender.pd, attr=sender.path_to(peer))
        request.set_wr_ud(path, peer_qp.qp_num, QKEY)
        header = [(length + SLACK - GRH, GRH)]
        del theirs[-GRH:]  # Undefined for a packet with no GRH.
    elif not is_send:
        request.set_wr_rdma(peer.region.mr.rkey, peer.region.address + (remote or [(0, 0)])[0][0])
        request.imm_data = length
    if 0 < length <= 64 and sender.inlines and not is_read:
        request.send_flags |= e.IBV_SEND_INLINE
    if notifies:
        sges = peer.region.sges(header + remote if is_send else [])
        peer_qp.post_recv(receive_request(sges, wr_id=length))

    qp.post_send(request)
    sender.completion()
    if notifies:
        done = peer.completion()
        assert (done.wr_id, done.byte_len) == (length, length + GRH * len(header)), done
        assert is_send or done.imm_data == length, done
    assert mine == sender.region.bytes[: len(mine)], "the requester's memory is wrong"
    assert theirs == peer.region.bytes[: len(theirs)], "the responder's memory is wrong"


def main():
    largest = int(sys.argv[3]) if len(sys.argv) > 3 else SIZES[-1]
    one, other = Side(sys.argv[1], largest, skew=1), Side(sys.argv[2], largest, skew=4093)
    send, notify = e.IBV_WR_SEND, e.IBV_WR_RDMA_WRITE_WITH_IMM
    count = total = 0
    for kind, opcodes, limit in [
        (e.IBV_QPT_RC, [send, notify, e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ], largest),
        (e.IBV_QPT_UC, [send, notify], min(largest, MIB)),
        (e.IBV_QPT_UD, [send], MTU),
    ]:
        first, second = connect(kind, one, other)
        for opcode in opcodes:
            for length in (size for size in SIZES if size <= limit):
                for ends in (one, first, other, second), (other, second, one, first):
                    try:
                        transfer(kind, opcode, length, *ends)
                    except AssertionError as error:
                        error.add_note(f"{kind=} {opcode=} {length=} from {ends[0].context.name}")
                        raise
                    count, total = count + 1, total + length
    print(f"{count} messages, {total} bytes: every byte arrived intact")


if __name__ == "__main__":
    main()
