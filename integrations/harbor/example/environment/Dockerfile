ARG BASE=python:3.12-slim
FROM ${BASE}
ENV GREETING="hello from the image"
WORKDIR /app
COPY greeter.py .
