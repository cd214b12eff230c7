import json

import zmq

socket = zmq.Context().socket(zmq.SUB)
socket.connect("tcp://127.0.0.1:5599")
socket.subscribe("affect ")
while True:
    reading = json.loads(socket.recv_string().removeprefix("affect "))
    print(reading["state"], reading["arousal"], reading["valence"], flush=True)
