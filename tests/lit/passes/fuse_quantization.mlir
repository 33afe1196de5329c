// RUN: onnx-lower-opt %s --split-input-file -p fuse-quantization | filecheck %s
// Dequantize, compute, quantize becomes integer work.

// Bytes, sums in int32 and one rescale.
// CHECK-LABEL: func.func @product(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int3, %false, %false, %none : {{.*}} -> !torch.vtensor<[2,2],si32>
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<[{{\[}}1, 2], [3, 4]]> : tensor<2x2xsi8>) :
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[LITERAL]], %int3, %false, %false, %none : {{.*}} -> !torch.vtensor<[2,2],si32>
// CHECK: %[[MATMUL:[0-9]+]] = torch.aten.matmul %[[TO]], %[[TO2]] : {{.*}} -> !torch.vtensor<[2,2],si32>
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<0.012857143> : tensor<f32>) :
// CHECK: %[[LITERAL3:[0-9]+]] = torch.vtensor.literal(dense<0> : tensor<si8>) :
// CHECK: %[[OPERATOR:[0-9]+]] = torch.operator "onnx_lower.rescale"(%[[MATMUL]], %[[LITERAL2]], %[[LITERAL3]]) : {{.*}} -> !torch.vtensor<[2,2],si8>
// CHECK: func.return %[[OPERATOR]] :
func.func @product(%x: !torch.vtensor<[2,2],si8>) -> (!torch.vtensor<[2,2],si8>) {
  %int0 = torch.constant.int 0
  %0 = torch.vtensor.literal(dense<0.03> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.vtensor.literal(dense<0> : tensor<si8>) : !torch.vtensor<[],si8>
  %2 = torch.operator "onnx_lower.dequantize"(%x, %0, %1, %int0, %int0) : (!torch.vtensor<[2,2],si8>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[2,2],f32>
  %3 = torch.vtensor.literal(dense<[[1, 2], [3, 4]]> : tensor<2x2xsi8>) : !torch.vtensor<[2,2],si8>
  %4 = torch.operator "onnx_lower.dequantize"(%3, %0, %1, %int0, %int0) : (!torch.vtensor<[2,2],si8>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[2,2],f32>
  %5 = torch.aten.matmul %2, %4 : !torch.vtensor<[2,2],f32>, !torch.vtensor<[2,2],f32> -> !torch.vtensor<[2,2],f32>
  %6 = torch.vtensor.literal(dense<0.07> : tensor<f32>) : !torch.vtensor<[],f32>
  %7 = torch.operator "onnx_lower.quantize"(%5, %6, %1, %int0, %int0) : (!torch.vtensor<[2,2],f32>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[2,2],si8>
  func.return %7 : !torch.vtensor<[2,2],si8>
}

// -----

// A function of one tensor is a table.
// CHECK-LABEL: func.func @activation(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense_resource<w> : tensor<256xsi8>) :
// CHECK: %[[OPERATOR:[0-9]+]] = torch.operator "onnx_lower.table"(%x, %[[LITERAL]]) : {{.*}} -> !torch.vtensor<[4],si8>
// CHECK: func.return %[[OPERATOR]] :
func.func @activation(%x: !torch.vtensor<[4],si8>) -> (!torch.vtensor<[4],si8>) {
  %int0 = torch.constant.int 0
  %0 = torch.vtensor.literal(dense<0.03> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.vtensor.literal(dense<3> : tensor<si8>) : !torch.vtensor<[],si8>
  %2 = torch.operator "onnx_lower.dequantize"(%x, %0, %1, %int0, %int0) : (!torch.vtensor<[4],si8>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[4],f32>
  %3 = torch.aten.sigmoid %2 : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  %4 = torch.operator "onnx_lower.quantize"(%3, %0, %1, %int0, %int0) : (!torch.vtensor<[4],f32>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[4],si8>
  func.return %4 : !torch.vtensor<[4],si8>
}

// -----

// Relu is a clamp at the zero point.
// CHECK-LABEL: func.func @relu(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<3> : tensor<si8>) :
// CHECK: %[[MAXIMUM:[0-9]+]] = torch.aten.maximum %x, %[[LITERAL]] : {{.*}} -> !torch.vtensor<[4],si8>
// CHECK: func.return %[[MAXIMUM]] :
func.func @relu(%x: !torch.vtensor<[4],si8>) -> (!torch.vtensor<[4],si8>) {
  %int0 = torch.constant.int 0
  %0 = torch.vtensor.literal(dense<0.03> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.vtensor.literal(dense<3> : tensor<si8>) : !torch.vtensor<[],si8>
  %2 = torch.operator "onnx_lower.dequantize"(%x, %0, %1, %int0, %int0) : (!torch.vtensor<[4],si8>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[4],f32>
  %3 = torch.aten.relu %2 : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  %4 = torch.operator "onnx_lower.quantize"(%3, %0, %1, %int0, %int0) : (!torch.vtensor<[4],f32>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[4],si8>
  func.return %4 : !torch.vtensor<[4],si8>
}

// -----

// What has no integer form stays in float.
// CHECK-LABEL: func.func @product_of_all(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0.03> : tensor<f32>) :
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<3> : tensor<si8>) :
// CHECK: %[[OPERATOR:[0-9]+]] = torch.operator "onnx_lower.dequantize"(%x, %[[LITERAL]], %[[LITERAL2]], %int0, %int0) : {{.*}} -> !torch.vtensor<[4],f32>
// CHECK: %[[PROD:[0-9]+]] = torch.aten.prod.dim_int %[[OPERATOR]], %int0, %true, %int6 : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[OPERATOR2:[0-9]+]] = torch.operator "onnx_lower.quantize"(%[[PROD]], %[[LITERAL]], %[[LITERAL2]], %int0, %int0) : {{.*}} -> !torch.vtensor<[1],si8>
// CHECK: func.return %[[OPERATOR2]] :
func.func @product_of_all(%x: !torch.vtensor<[4],si8>) -> (!torch.vtensor<[1],si8>) {
  %int0 = torch.constant.int 0
  %true = torch.constant.bool true
  %int6 = torch.constant.int 6
  %0 = torch.vtensor.literal(dense<0.03> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.vtensor.literal(dense<3> : tensor<si8>) : !torch.vtensor<[],si8>
  %2 = torch.operator "onnx_lower.dequantize"(%x, %0, %1, %int0, %int0) : (!torch.vtensor<[4],si8>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[4],f32>
  %3 = torch.aten.prod.dim_int %2, %int0, %true, %int6 : !torch.vtensor<[4],f32>, !torch.int, !torch.bool, !torch.int -> !torch.vtensor<[1],f32>
  %4 = torch.operator "onnx_lower.quantize"(%3, %0, %1, %int0, %int0) : (!torch.vtensor<[1],f32>, !torch.vtensor<[],f32>, !torch.vtensor<[],si8>, !torch.int, !torch.int) -> !torch.vtensor<[1],si8>
  func.return %4 : !torch.vtensor<[1],si8>
}
