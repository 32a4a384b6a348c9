"""The definitions that faster code is tested against: written to be read, and computed in fp32."""
