"""From GPUs, context length and workload to SGLang's arguments. Every size is an estimate."""
