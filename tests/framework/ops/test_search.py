import numpy as np

import twinstep as ts


def test_a_scattered_product_has_its_second_derivative_at_zeros():
    terms = ts.to_tensor([0.0, 3.0, 0.0], stop_gradient=False)
    product = ts.put_along_axis(terms[:1], ts.to_tensor([0, 0]), terms[1:], 0, "mul")
    (slopes,) = ts.grad(product, terms, create_graph=True)
    hessian = [ts.grad(slope, terms, retain_graph=True)[0].numpy() for slope in slopes]
    np.testing.assert_array_equal(hessian, [[0, 0, 3], [0, 0, 0], [3, 0, 0]])
