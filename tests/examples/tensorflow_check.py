"""Reads a folder of reversal records with TensorFlow, and writes one packed file of its own."""

import glob
import sys

import tensorflow as tf


def main(folder: str, out: str) -> None:
    features = {name: tf.io.VarLenFeature(tf.int64) for name in ("inputs", "targets")}
    records = tf.data.TFRecordDataset(sorted(glob.glob(f"{folder}/*-train*")))
    count = 0
    with tf.io.TFRecordWriter(out, "GZIP") as writer:
        for record in records:
            example = tf.io.parse_single_example(record, features)
            inputs, targets = (example[name].values.numpy().tolist() for name in features)
            assert targets == [*inputs[-2::-1], 1], (inputs, targets)
            writer.write(tf.train.Example.FromString(record.numpy()).SerializeToString())
            count += 1
    print(count)


if __name__ == "__main__":
    main(*sys.argv[1:])
