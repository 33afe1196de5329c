// RUN: onnx-lower-opt %s --split-input-file -p decompose-whole-ops | filecheck %s
// GELU and attention in pieces.

// The exact form has erf.
// CHECK-LABEL: func.func @gelu(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0.5> : tensor<f32>) :
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %x, %[[LITERAL]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<0.70710677> : tensor<f32>) :
// CHECK: %[[MUL2:[0-9]+]] = torch.aten.mul.Tensor %x, %[[LITERAL2]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[ERF:[0-9]+]] = torch.aten.erf %[[MUL2]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[LITERAL3:[0-9]+]] = torch.vtensor.literal(dense<1.0> : tensor<f32>) :
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %[[ERF]], %[[LITERAL3]], %int1 : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[MUL3:[0-9]+]] = torch.aten.mul.Tensor %[[MUL]], %[[ADD]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[MUL3]] :
func.func @gelu(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %str = torch.constant.str "none"
  %0 = torch.aten.gelu %x, %str : !torch.vtensor<[3],f32>, !torch.str -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// Softmax stays whole.
// CHECK-LABEL: func.func @attention(
// CHECK: %[[MATMUL:[0-9]+]] = torch.aten.matmul %q, %k : {{.*}} -> !torch.vtensor<[2,3,5],f32>
// CHECK: %[[SOFTMAX:[0-9]+]] = torch.aten._softmax %[[MATMUL]], %int2, %false : {{.*}} -> !torch.vtensor<[2,3,5],f32>
// CHECK: %[[MATMUL2:[0-9]+]] = torch.aten.matmul %[[SOFTMAX]], %v : {{.*}} -> !torch.vtensor<[2,3,6],f32>
// CHECK: func.return %[[MATMUL2]] :
func.func @attention(%q: !torch.vtensor<[2,3,4],f32>, %k: !torch.vtensor<[2,4,5],f32>, %v: !torch.vtensor<[2,5,6],f32>) -> (!torch.vtensor<[2,3,6],f32>) {
  %int0 = torch.constant.int 0
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %none = torch.constant.none
  %float = torch.constant.float 0.0
  %false = torch.constant.bool false
  %float_1 = torch.constant.float 1.0
  %0 = torch.prim.ListConstruct %int0, %int2, %int1 : (!torch.int, !torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.aten.permute %k, %0 : !torch.vtensor<[2,4,5],f32>, !torch.list<int> -> !torch.vtensor<[2,5,4],f32>
  %2 = torch.aten.scaled_dot_product_attention %q, %1, %v, %none, %float, %false, %float_1, %false : !torch.vtensor<[2,3,4],f32>, !torch.vtensor<[2,5,4],f32>, !torch.vtensor<[2,5,6],f32>, !torch.none, !torch.float, !torch.bool, !torch.float, !torch.bool -> !torch.vtensor<[2,3,6],f32>
  func.return %2 : !torch.vtensor<[2,3,6],f32>
}
