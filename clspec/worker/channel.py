"""Messages between processes. Large arrays are sent from their own memory, after the pickle."""

import pickle
import socket
import struct
from typing import Any

import cloudpickle

from clspec.numeric.arrays import LARGE_BYTES
from clspec.numeric.memory import allocate_bytes

#: A pickle, and then the large buffers that it refers to.
type Packet = list[Any]


def serialise_message(message: object, includes_code: bool = False) -> Packet:
    """`includes_code` also sends functions and classes that the receiver could not import."""
    large_buffers = []

    def is_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < LARGE_BYTES:
            return True
        large_buffers.append(buffer.raw())
        return False

    dumps = cloudpickle.dumps if includes_code else pickle.dumps
    return [dumps(message, 5, buffer_callback=is_in_band), *large_buffers]


def deserialise_message(packet: Packet) -> Any:
    return pickle.loads(packet[0], buffers=packet[1:])


def send_packet(connection: socket.socket, packet: Packet) -> None:
    header = struct.pack(f"{len(packet) + 1}Q", len(packet), *map(len, packet))
    connection.sendall(header + packet[0])
    for buffer in packet[1:]:
        connection.sendall(buffer)


def receive_packet(connection: socket.socket) -> Packet:
    """Raises ConnectionError when the other process has ended."""

    def receive_into(buffer: Any) -> Any:
        remainder = memoryview(buffer)
        while remainder:
            size = connection.recv_into(remainder, 0, socket.MSG_WAITALL)
            if not size:
                raise ConnectionResetError
            remainder = remainder[size:]
        return buffer

    count, pickle_size = struct.unpack("2Q", receive_into(bytearray(16)))
    sizes = struct.unpack(f"{count - 1}Q", receive_into(bytearray(8 * count - 8)))
    return [*map(receive_into, [bytearray(pickle_size), *map(allocate_bytes, sizes)])]
