// RUN: onnx-lower-opt %s --split-input-file -p decompose-norms | filecheck %s
// Layer norms and means in pieces.

// It is a sum over the count.
// CHECK-LABEL: func.func @mean(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[SUM:[0-9]+]] = torch.aten.sum.dim_IntList %x, %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<4.0> : tensor<f32>) :
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %[[SUM]], %[[LITERAL]] : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: func.return %[[DIV]] :
func.func @mean(%x: !torch.vtensor<[2,4],f32>) -> (!torch.vtensor<[2,1],f32>) {
  %int1 = torch.constant.int 1
  %true = torch.constant.bool true
  %none = torch.constant.none
  %0 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %1 = torch.aten.mean.dim %x, %0, %true, %none : !torch.vtensor<[2,4],f32>, !torch.list<int>, !torch.bool, !torch.none -> !torch.vtensor<[2,1],f32>
  func.return %1 : !torch.vtensor<[2,1],f32>
}

// -----

// It centres twice, so that a constant row gives 0.
// CHECK-LABEL: func.func @layer_norm(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[SUM:[0-9]+]] = torch.aten.sum.dim_IntList %x, %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<4.0> : tensor<f32>) :
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %[[SUM]], %[[LITERAL]] : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[SUB:[0-9]+]] = torch.aten.sub.Tensor %x, %[[DIV]], %int1 : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[SUM2:[0-9]+]] = torch.aten.sum.dim_IntList %[[SUB]], %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[DIV2:[0-9]+]] = torch.aten.div.Tensor %[[SUM2]], %[[LITERAL]] : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[SUB2:[0-9]+]] = torch.aten.sub.Tensor %[[SUB]], %[[DIV2]], %int1 : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %[[SUB2]], %[[SUB2]] : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[SUM3:[0-9]+]] = torch.aten.sum.dim_IntList %[[MUL]], %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[DIV3:[0-9]+]] = torch.aten.div.Tensor %[[SUM3]], %[[LITERAL]] : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<1.0e-05> : tensor<f32>) :
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %[[DIV3]], %[[LITERAL2]], %int1 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[SQRT:[0-9]+]] = torch.aten.sqrt %[[ADD]] : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[DIV4:[0-9]+]] = torch.aten.div.Tensor %[[SUB2]], %[[SQRT]] : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[MUL2:[0-9]+]] = torch.aten.mul.Tensor %[[DIV4]], %g : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[ADD2:[0-9]+]] = torch.aten.add.Tensor %[[MUL2]], %b, %int1 : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: func.return %[[ADD2]] :
func.func @layer_norm(%x: !torch.vtensor<[2,4],f32>, %g: !torch.vtensor<[4],f32>, %b: !torch.vtensor<[4],f32>) -> (!torch.vtensor<[2,4],f32>) {
  %int4 = torch.constant.int 4
  %float = torch.constant.float 9.999999747378752e-06
  %false = torch.constant.bool false
  %0 = torch.prim.ListConstruct %int4 : (!torch.int) -> !torch.list<int>
  %1 = torch.aten.layer_norm %x, %0, %g, %b, %float, %false : !torch.vtensor<[2,4],f32>, !torch.list<int>, !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32>, !torch.float, !torch.bool -> !torch.vtensor<[2,4],f32>
  func.return %1 : !torch.vtensor<[2,4],f32>
}

// -----

// GELU stays whole.
// CHECK-LABEL: func.func @gelu(
// CHECK: %[[GELU:[0-9]+]] = torch.aten.gelu %x, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[GELU]] :
func.func @gelu(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %str = torch.constant.str "none"
  %0 = torch.aten.gelu %x, %str : !torch.vtensor<[3],f32>, !torch.str -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}
