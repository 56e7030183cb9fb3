"""The parts that methods are built from: inputs on the device, encoders, losses and training loops."""
