builtin.module attributes {onnx_lower.format = 1 : i64, onnx_lower.weights = "beside.safetensors", onnx_lower.weights_crc32 = "22b484fa"} {
  func.func @main(%x: !torch.vtensor<[?,30],f32> {onnx.name = "x", onnx.dims = ["N", ""]}) -> (!torch.vtensor<[?,40],f32> {onnx.name = "y"}) {
    %0 = torch.vtensor.literal(dense_resource<w> : tensor<30x40xf32>) : !torch.vtensor<[30,40],f32> loc("w")
    %1 = torch.aten.matmul %x, %0 : !torch.vtensor<[?,30],f32>, !torch.vtensor<[30,40],f32> -> !torch.vtensor<[?,40],f32> loc("dense"("MatMul#0"))
    %2 = torch.aten.relu %1 : !torch.vtensor<[?,40],f32> -> !torch.vtensor<[?,40],f32> loc("Relu#1")
    func.return %2 : !torch.vtensor<[?,40],f32>
  }
}
