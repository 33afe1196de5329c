// RUN: onnx-lower-opt %s --split-input-file -p 'decompose-ops{ops=softmax}' | filecheck %s
// Only the named ops are taken apart.

// GELU stays.
// CHECK-LABEL: func.func @softmax(
// CHECK: %[[GELU:[0-9]+]] = torch.aten.gelu %x, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[AMAX:[0-9]+]] = torch.aten.amax %[[GELU]], %[[LIST]], %true : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[SUB:[0-9]+]] = torch.aten.sub.Tensor %[[GELU]], %[[AMAX]], %int1 : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[EXP:[0-9]+]] = torch.aten.exp %[[SUB]] : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: %[[SUM:[0-9]+]] = torch.aten.sum.dim_IntList %[[EXP]], %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[2,1],f32>
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %[[EXP]], %[[SUM]] : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: func.return %[[DIV]] :
func.func @softmax(%x: !torch.vtensor<[2,4],f32>) -> (!torch.vtensor<[2,4],f32>) {
  %str = torch.constant.str "none"
  %int1 = torch.constant.int 1
  %false = torch.constant.bool false
  %0 = torch.aten.gelu %x, %str : !torch.vtensor<[2,4],f32>, !torch.str -> !torch.vtensor<[2,4],f32>
  %1 = torch.aten._softmax %0, %int1, %false : !torch.vtensor<[2,4],f32>, !torch.int, !torch.bool -> !torch.vtensor<[2,4],f32>
  func.return %1 : !torch.vtensor<[2,4],f32>
}
