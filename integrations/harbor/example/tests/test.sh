#!/bin/bash
answer=$(python3 -c '
import socket
client = socket.socket(socket.AF_UNIX)
client.connect("/app/greeter.sock")
print(client.recv(100).decode())')
echo "The server said: $answer"
if [ "$answer" = "hello from the image" ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
