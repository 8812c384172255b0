"""The proof that an ONNX model treats each row of a batch by itself.

When a call is made, every dimension but the batch is a known number. So the proof follows plain
shapes through the graph, and beside each the axis that holds the rows. It holds for one set of
input shapes, and for pieces of any number of rows up to the whole batch.

`graph` reads a model, `values` says what is known of a tensor, `walk` visits the nodes, and the
other modules hold one rule for each operator.
"""
