// RUN: onnx-lower-opt %s --split-input-file -p recognise-whole-ops | filecheck %s
// Whole ops, from the pieces that exporters write.

// The scale and the bias move into it.
// CHECK-LABEL: func.func @layer_norm(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int2 :
// CHECK: %[[LAYER_NORM:[0-9]+]] = torch.aten.layer_norm %x, %[[LIST]], %g, %b, %{{[^ ,]+}}, %false : {{.*}} -> !torch.vtensor<[?,2],f32>
// CHECK: func.return %[[LAYER_NORM]] :
func.func @layer_norm(%x: !torch.vtensor<[?,2],f32>, %g: !torch.vtensor<[2],f32>, %b: !torch.vtensor<[2],f32>) -> (!torch.vtensor<[?,2],f32>) {
  %int1 = torch.constant.int 1
  %true = torch.constant.bool true
  %none = torch.constant.none
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %1 = torch.aten.mean.dim %x, %0, %true, %none : !torch.vtensor<[?,2],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[?,1],f32>
  %2 = torch.aten.sub.Tensor %x, %1, %int1 : !torch.vtensor<[?,2],f32>, !torch.vtensor<[?,1],f32>, !torch.int -> !torch.vtensor<[?,2],f32>
  %3 = torch.aten.mul.Tensor %2, %2 : !torch.vtensor<[?,2],f32>, !torch.vtensor<[?,2],f32> -> !torch.vtensor<[?,2],f32>
  %4 = torch.aten.mean.dim %3, %0, %true, %none : !torch.vtensor<[?,2],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[?,1],f32>
  %5 = torch.vtensor.literal(dense<0.5> : tensor<f32>) : !torch.vtensor<[],f32>
  %6 = torch.aten.add.Tensor %4, %5, %int1 : !torch.vtensor<[?,1],f32>, !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[?,1],f32>
  %7 = torch.aten.sqrt %6 : !torch.vtensor<[?,1],f32> -> !torch.vtensor<[?,1],f32>
  %8 = torch.aten.div.Tensor %2, %7 : !torch.vtensor<[?,2],f32>, !torch.vtensor<[?,1],f32> -> !torch.vtensor<[?,2],f32>
  %9 = torch.aten.mul.Tensor %8, %g : !torch.vtensor<[?,2],f32>, !torch.vtensor<[2],f32> -> !torch.vtensor<[?,2],f32>
  %10 = torch.aten.add.Tensor %9, %b, %int1 : !torch.vtensor<[?,2],f32>, !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[?,2],f32>
  func.return %10 : !torch.vtensor<[?,2],f32>
}

// -----

// The constants may stand anywhere in the product.
// CHECK-LABEL: func.func @gelu(
// CHECK: %[[GELU:[0-9]+]] = torch.aten.gelu %x, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[GELU]] :
func.func @gelu(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<1.4142135> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.div.Tensor %x, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  %2 = torch.aten.erf %1 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %3 = torch.vtensor.literal(dense<1.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %4 = torch.aten.add.Tensor %2, %3, %int1 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[3],f32>
  %5 = torch.aten.mul.Tensor %x, %4 : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %6 = torch.vtensor.literal(dense<0.5> : tensor<f32>) : !torch.vtensor<[],f32>
  %7 = torch.aten.mul.Tensor %5, %6 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  func.return %7 : !torch.vtensor<[3],f32>
}

// -----

// With another constant it is not GELU.
// CHECK-LABEL: func.func @not_gelu(
// CHECK: %[[ERF:[0-9]+]] = torch.aten.erf %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %[[ERF]], %{{[^ ,]+}}, %int1 : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %x, %[[ADD]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[MUL2:[0-9]+]] = torch.aten.mul.Tensor %[[MUL]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[MUL2]] :
func.func @not_gelu(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %int1 = torch.constant.int 1
  %0 = torch.vtensor.literal(dense<1.5> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.div.Tensor %x, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  %2 = torch.aten.erf %1 : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %3 = torch.vtensor.literal(dense<1.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %4 = torch.aten.add.Tensor %2, %3, %int1 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[3],f32>
  %5 = torch.aten.mul.Tensor %x, %4 : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  %6 = torch.vtensor.literal(dense<0.5> : tensor<f32>) : !torch.vtensor<[],f32>
  %7 = torch.aten.mul.Tensor %5, %6 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  func.return %7 : !torch.vtensor<[3],f32>
}

// -----

// The keys are transposed back.
// CHECK-LABEL: func.func @attention(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int0, %int2, %int1 :
// CHECK: %[[PERMUTE:[0-9]+]] = torch.aten.permute %k, %[[LIST]] : {{.*}} -> !torch.vtensor<[2,5,4],f32>
// CHECK: %[[SCALED_DOT_PRODUCT_ATTENTION:[0-9]+]] = torch.aten.scaled_dot_product_attention %q, %[[PERMUTE]], %v, %m, %{{[^ ,]+}}, %false, %{{[^ ,]+}}, %false : {{.*}} -> !torch.vtensor<[2,3,6],f32>
// CHECK: func.return %[[SCALED_DOT_PRODUCT_ATTENTION]] :
func.func @attention(%q: !torch.vtensor<[2,3,4],f32>, %k: !torch.vtensor<[2,4,5],f32>, %v: !torch.vtensor<[2,5,6],f32>, %m: !torch.vtensor<[3,5],f32>) -> (!torch.vtensor<[2,3,6],f32>) {
  %int1 = torch.constant.int 1
  %int2 = torch.constant.int 2
  %false = torch.constant.bool false
  %0 = torch.aten.matmul %q, %k : !torch.vtensor<[2,3,4],f32>, !torch.vtensor<[2,4,5],f32> -> !torch.vtensor<[2,3,5],f32>
  %1 = torch.vtensor.literal(dense<2.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %2 = torch.aten.div.Tensor %0, %1 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[2,3,5],f32>
  %3 = torch.aten.add.Tensor %2, %m, %int1 : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[3,5],f32>, !torch.int -> !torch.vtensor<[2,3,5],f32>
  %4 = torch.aten._softmax %3, %int2, %false : !torch.vtensor<[2,3,5],f32>, !torch.int, !torch.bool -> !torch.vtensor<[2,3,5],f32>
  %5 = torch.aten.matmul %4, %v : !torch.vtensor<[2,3,5],f32>, !torch.vtensor<[2,5,6],f32> -> !torch.vtensor<[2,3,6],f32>
  func.return %5 : !torch.vtensor<[2,3,6],f32>
}
