// RUN: onnx-lower-opt %s --split-input-file -p legalize-for-torch-mlir | filecheck %s
// Sums, rankings, products and windows that torch-mlir or IREE get wrong.

// It adds in float32.
// CHECK-LABEL: func.func @half_running_sum(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int6, %false, %false, %none : {{.*}} -> !torch.vtensor<[9],f32>
// CHECK: %[[CUMSUM:[0-9]+]] = torch.aten.cumsum %[[TO]], %int0, %int6 : {{.*}} -> !torch.vtensor<[9],f32>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[CUMSUM]], %int5, %false, %false, %none : {{.*}} -> !torch.vtensor<[9],f16>
// CHECK: func.return %[[TO2]] :
func.func @half_running_sum(%x: !torch.vtensor<[9],f16>) -> (!torch.vtensor<[9],f16>) {
  %int0 = torch.constant.int 0
  %int5 = torch.constant.int 5
  %0 = torch.aten.cumsum %x, %int0, %int5 : !torch.vtensor<[9],f16>, !torch.int, !torch.int -> !torch.vtensor<[9],f16>
  func.return %0 : !torch.vtensor<[9],f16>
}

// -----

// So does a pool.
// CHECK-LABEL: func.func @half_average(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int6, %false, %false, %none : {{.*}} -> !torch.vtensor<[1,1,4,4],f32>
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int2, %int2 :
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %int1, %int1 :
// CHECK: %[[LIST3:[0-9]+]] = torch.prim.ListConstruct %int0, %int0 :
// CHECK: %[[AVG_POOL2D:[0-9]+]] = torch.aten.avg_pool2d %[[TO]], %[[LIST]], %[[LIST2]], %[[LIST3]], %false, %false, %none : {{.*}} -> !torch.vtensor<[1,1,3,3],f32>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[AVG_POOL2D]], %int5, %false, %false, %none : {{.*}} -> !torch.vtensor<[1,1,3,3],f16>
// CHECK: func.return %[[TO2]] :
func.func @half_average(%x: !torch.vtensor<[1,1,4,4],f16>) -> (!torch.vtensor<[1,1,3,3],f16>) {
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.prim.ListConstruct %int2, %int2 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.avg_pool2d %x, %0, %1, %2, %false, %false, %none : !torch.vtensor<[1,1,4,4],f16>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[1,1,3,3],f16>
  func.return %3 : !torch.vtensor<[1,1,3,3],f16>
}

// -----

// It is a sum of partial sums.
// CHECK-LABEL: func.func @long_sum(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1024, %int1024 :
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view %x, %[[LIST]] : {{.*}} -> !torch.vtensor<[1024,1024],f32>
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[SUM:[0-9]+]] = torch.aten.sum.dim_IntList %[[VIEW]], %[[LIST2]], %false, %int6 : {{.*}} -> !torch.vtensor<[1024],f32>
// CHECK: %[[LIST3:[0-9]+]] = torch.prim.ListConstruct %int0 :
// CHECK: %[[SUM2:[0-9]+]] = torch.aten.sum.dim_IntList %[[SUM]], %[[LIST3]], %true, %int6 : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: func.return %[[SUM2]] :
func.func @long_sum(%x: !torch.vtensor<[1048576],f32>) -> (!torch.vtensor<[1],f32>) {
  %int0 = torch.constant.int 0
  %true = torch.constant.bool true
  %int6 = torch.constant.int 6
  %0 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %1 = torch.aten.sum.dim_IntList %x, %0, %true, %int6 : !torch.vtensor<[1048576],f32>, !torch.list<int>, !torch.bool, !torch.int -> !torch.vtensor<[1],f32>
  func.return %1 : !torch.vtensor<[1],f32>
}

// -----

// Each round doubles the reach.
// CHECK-LABEL: func.func @running_product(
// CHECK: %[[SLICE:[0-9]+]] = torch.aten.slice.Tensor %x, %int0, %int0, %int1, %int1 : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1, %int0 :
// CHECK: %[[CONSTANT_PAD_ND:[0-9]+]] = torch.aten.constant_pad_nd %[[SLICE]], %[[LIST]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[2],f32>
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %[[CONSTANT_PAD_ND]], %x : {{.*}} -> !torch.vtensor<[2],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[0-9]+}}, %[[MUL]], %x :
// CHECK: func.return %[[WHERE]] :
func.func @running_product(%x: !torch.vtensor<[2],f32>) -> (!torch.vtensor<[2],f32>) {
  %int0 = torch.constant.int 0
  %int6 = torch.constant.int 6
  %0 = torch.aten.cumprod %x, %int0, %int6 : !torch.vtensor<[2],f32>, !torch.int, !torch.int -> !torch.vtensor<[2],f32>
  func.return %0 : !torch.vtensor<[2],f32>
}

// -----

// Floats are ranked by integer keys, in which NaN is the largest.
// CHECK-LABEL: func.func @argmax(
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view.dtype %x, %int3 : {{.*}} -> !torch.vtensor<[5],si32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[5],si32>
// CHECK: %[[WHERE2:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[WHERE]] : {{.*}} -> !torch.vtensor<[5],si32>
// CHECK: %[[ARGMAX:[0-9]+]] = torch.aten.argmax %[[WHERE2]], %int0, %true : {{.*}} -> !torch.vtensor<[1],si64>
// CHECK: func.return %[[ARGMAX]] :
func.func @argmax(%x: !torch.vtensor<[5],f32>) -> (!torch.vtensor<[1],si64>) {
  %int0 = torch.constant.int 0
  %true = torch.constant.bool true
  %0 = torch.aten.argmax %x, %int0, %true : !torch.vtensor<[5],f32>, !torch.int, !torch.bool -> !torch.vtensor<[1],si64>
  func.return %0 : !torch.vtensor<[1],si64>
}

// -----

// So are unsigned integers.
// CHECK-LABEL: func.func @top_k(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[5],si64>
// CHECK: %[[TOPK:[0-9]+]], %[[TOPK2:[0-9]+]] = torch.aten.topk %[[TO]], %int2, %int0, %true, %true : {{.*}} -> !torch.vtensor<[2],si64>, !torch.vtensor<[2],si64>
// CHECK: %[[GATHER:[0-9]+]] = torch.aten.gather %x, %int0, %[[TOPK2]], %false : {{.*}} -> !torch.vtensor<[2],ui8>
// CHECK: func.return %[[GATHER]], %[[TOPK2]] :
func.func @top_k(%x: !torch.vtensor<[5],ui8>) -> (!torch.vtensor<[2],ui8>, !torch.vtensor<[2],si64>) {
  %int2 = torch.constant.int 2
  %int0 = torch.constant.int 0
  %true = torch.constant.bool true
  %0, %1 = torch.aten.topk %x, %int2, %int0, %true, %true : !torch.vtensor<[5],ui8>, !torch.int, !torch.int, !torch.bool, !torch.bool -> !torch.vtensor<[2],ui8>, !torch.vtensor<[2],si64>
  func.return %0, %1 : !torch.vtensor<[2],ui8>, !torch.vtensor<[2],si64>
}

// -----

// The peak stays out of the sum.
// CHECK-LABEL: func.func @log_softmax(
// CHECK: %[[AMAX:[0-9]+]] = torch.aten.amax %x, %{{[^ ,]+}}, %true : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[SUB:[0-9]+]] = torch.aten.sub.Tensor %x, %[[AMAX]], %int1 : {{.*}} -> !torch.vtensor<[5],f32>
// CHECK: %[[SUB2:[0-9]+]] = torch.aten.sub.Tensor %{{[^ ,]+}}, %{{[^ ,]+}}, %int1 : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[LOG1P:[0-9]+]] = torch.aten.log1p %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[SUB3:[0-9]+]] = torch.aten.sub.Tensor %[[SUB]], %[[LOG1P]], %int1 : {{.*}} -> !torch.vtensor<[5],f32>
// CHECK: func.return %[[SUB3]] :
func.func @log_softmax(%x: !torch.vtensor<[5],f32>) -> (!torch.vtensor<[5],f32>) {
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %0 = torch.aten._log_softmax %x, %int0, %false : !torch.vtensor<[5],f32>, !torch.int, !torch.bool -> !torch.vtensor<[5],f32>
  func.return %0 : !torch.vtensor<[5],f32>
}

// -----

// Each step swaps in the largest pivot.
// CHECK-LABEL: func.func @determinant(
// CHECK: %[[LOOP:[0-9]+]], %[[LOOP2:[0-9]+]] = torch.prim.Loop %int9, %true, init(%x, %{{[^ ,]+}}) {
// CHECK: %[[ARGMAX:[0-9]+]] = torch.aten.argmax %{{[^ ,]+}}, %int0, %true : {{.*}} -> !torch.vtensor<[1,?],si64>
// CHECK: %[[GATHER:[0-9]+]] = torch.aten.gather %{{[^ ,]+}}, %int0, %{{[^ ,]+}}, %false : {{.*}} -> !torch.vtensor<[9,9],f32>
// CHECK: func.return %{{[^ ,]+}} :
func.func @determinant(%x: !torch.vtensor<[9,9],f32>) -> (!torch.vtensor<[],f32>) {
  %0 = torch.aten.linalg_det %x : !torch.vtensor<[9,9],f32> -> !torch.vtensor<[],f32>
  func.return %0 : !torch.vtensor<[],f32>
}

// -----

// The values shrink before the sum, and the mask survives a scaling.
// CHECK-LABEL: func.func @attention(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0.25> : tensor<f32>) :
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %mask, %[[LITERAL]] : {{.*}} -> !torch.vtensor<[4,4],f32>
// CHECK: %[[LITERAL2:[0-9]+]] = torch.vtensor.literal(dense<-8.5070587e+37> : tensor<f32>) :
// CHECK: %[[ADD:[0-9]+]] = torch.aten.add.Tensor %[[MUL]], %[[LITERAL2]], %int1 : {{.*}} -> !torch.vtensor<[4,4],f32>
// CHECK: %[[MAXIMUM:[0-9]+]] = torch.aten.maximum %mask, %[[ADD]] : {{.*}} -> !torch.vtensor<[4,4],f32>
// CHECK: %[[UNSQUEEZE:[0-9]+]] = torch.aten.unsqueeze %[[MAXIMUM]], %int0 : {{.*}} -> !torch.vtensor<[1,4,4],f32>
// CHECK: %[[LITERAL3:[0-9]+]] = torch.vtensor.literal(dense<4.0> : tensor<f32>) :
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %q, %[[LITERAL3]] : {{.*}} -> !torch.vtensor<[2,4,8],f32>
// CHECK: %[[SCALED_DOT_PRODUCT_ATTENTION:[0-9]+]] = torch.aten.scaled_dot_product_attention %q, %q, %[[DIV]], %[[UNSQUEEZE]], %{{[^ ,]+}}, %false, %{{[^ ,]+}}, %false {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[2,4,8],f32>
// CHECK: %[[MUL2:[0-9]+]] = torch.aten.mul.Tensor %[[SCALED_DOT_PRODUCT_ATTENTION]], %[[LITERAL3]] : {{.*}} -> !torch.vtensor<[2,4,8],f32>
// CHECK: func.return %[[MUL2]] :
func.func @attention(%q: !torch.vtensor<[2,4,8],f32>, %mask: !torch.vtensor<[4,4],f32>) -> !torch.vtensor<[2,4,8],f32> {
  %dropout = torch.constant.float 0.0
  %scale = torch.constant.float 0.5
  %false = torch.constant.bool false
  %0 = torch.aten.scaled_dot_product_attention %q, %q, %q, %mask, %dropout, %false, %scale, %false : !torch.vtensor<[2,4,8],f32>, !torch.vtensor<[2,4,8],f32>, !torch.vtensor<[2,4,8],f32>, !torch.vtensor<[4,4],f32>, !torch.float, !torch.bool, !torch.float, !torch.bool -> !torch.vtensor<[2,4,8],f32>
  func.return %0 : !torch.vtensor<[2,4,8],f32>
}

// -----

// A single window that does not cover the input is a slice and a sum.
// CHECK-LABEL: func.func @one_window(
// CHECK: %[[SLICE:[0-9]+]] = torch.aten.slice.Tensor %x, %int2, %int0, %int2, %int1 : {{.*}} -> !torch.vtensor<[1,1,2,3],f32>
// CHECK: %[[SLICE2:[0-9]+]] = torch.aten.slice.Tensor %[[SLICE]], %int3, %int0, %int2, %int1 : {{.*}} -> !torch.vtensor<[1,1,2,2],f32>
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int2, %int3 :
// CHECK: %[[SUM:[0-9]+]] = torch.aten.sum.dim_IntList %[[SLICE2]], %[[LIST]], %true, %int6 : {{.*}} -> !torch.vtensor<[1,1,1,1],f32>
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<4.0> : tensor<f32>) :
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor %[[SUM]], %[[LITERAL]] : {{.*}} -> !torch.vtensor<[1,1,1,1],f32>
// CHECK: func.return %[[DIV]] :
func.func @one_window(%x: !torch.vtensor<[1,1,3,3],f32>) -> (!torch.vtensor<[1,1,1,1],f32>) {
  %int2 = torch.constant.int 2
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.prim.ListConstruct %int2, %int2 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.aten.avg_pool2d %x, %0, %0, %1, %false, %false, %none : !torch.vtensor<[1,1,3,3],f32>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[1,1,1,1],f32>
  func.return %2 : !torch.vtensor<[1,1,1,1],f32>
}

// -----

// It compares in a wider signed type.
// CHECK-LABEL: func.func @unsigned_max_pool(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int2, %false, %false, %none : {{.*}} -> !torch.vtensor<[1,1,4,4],si16>
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int2, %int2 :
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct %int1, %int1 :
// CHECK: %[[LIST3:[0-9]+]] = torch.prim.ListConstruct %int0, %int0 :
// CHECK: %[[MAX_POOL2D:[0-9]+]] = torch.aten.max_pool2d %[[TO]], %[[LIST]], %[[LIST2]], %[[LIST3]], %[[LIST2]], %false : {{.*}} -> !torch.vtensor<[1,1,3,3],si16>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[MAX_POOL2D]], %int0, %false, %false, %none : {{.*}} -> !torch.vtensor<[1,1,3,3],ui8>
// CHECK: func.return %[[TO2]] :
func.func @unsigned_max_pool(%x: !torch.vtensor<[1,1,4,4],ui8>) -> (!torch.vtensor<[1,1,3,3],ui8>) {
  %int2 = torch.constant.int 2
  %int1 = torch.constant.int 1
  %int0 = torch.constant.int 0
  %false = torch.constant.bool false
  %0 = torch.prim.ListConstruct %int2, %int2 : (!torch.int, !torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int1, %int1 : (!torch.int, !torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int0, %int0 : (!torch.int, !torch.int) -> !torch.list<int>
  %3 = torch.aten.max_pool2d %x, %0, %1, %2, %1, %false : !torch.vtensor<[1,1,4,4],ui8>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool -> !torch.vtensor<[1,1,3,3],ui8>
  func.return %3 : !torch.vtensor<[1,1,3,3],ui8>
}

// -----

// The vector becomes a row.
// CHECK-LABEL: func.func @vector_by_batch(
// CHECK: %[[UNSQUEEZE:[0-9]+]] = torch.aten.unsqueeze %a, %int0 : {{.*}} -> !torch.vtensor<[1,3],f32>
// CHECK: %[[MATMUL:[0-9]+]] = torch.aten.matmul %[[UNSQUEEZE]], %b : {{.*}} -> !torch.vtensor<[2,1,4],f32>
// CHECK: %[[SQUEEZE:[0-9]+]] = torch.aten.squeeze.dim %[[MATMUL]], %int1 : {{.*}} -> !torch.vtensor<[2,4],f32>
// CHECK: func.return %[[SQUEEZE]] :
func.func @vector_by_batch(%a: !torch.vtensor<[3],f32>, %b: !torch.vtensor<[2,3,4],f32>) -> (!torch.vtensor<[2,4],f32>) {
  %0 = torch.aten.matmul %a, %b : !torch.vtensor<[3],f32>, !torch.vtensor<[2,3,4],f32> -> !torch.vtensor<[2,4],f32>
  func.return %0 : !torch.vtensor<[2,4],f32>
}

// -----

// Each phase of the output is a convolution of its own, and the phases are interleaved.
// CHECK-LABEL: func.func @transposed_depthwise(
// CHECK: %[[PERMUTE:[0-9]+]] = torch.aten.permute %{{[^ ,]+}}, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[2,1,1,2],f32>
// CHECK: %[[FLIP:[0-9]+]] = torch.aten.flip %{{[^ ,]+}}, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[2,1,1,2],f32>
// CHECK: %[[PERMUTE2:[0-9]+]] = torch.aten.permute %[[FLIP]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[2,2,1,1],f32>
// CHECK: %[[CONVOLUTION:[0-9]+]] = torch.aten.convolution %{{[^ ,]+}}, %{{[^ ,]+}}, %none, %{{[^ ,]+}}, %{{[^ ,]+}}, %{{[^ ,]+}}, %false, %{{[^ ,]+}}, %int2 : {{.*}} -> !torch.vtensor<[1,4,3],f32>
// CHECK: %[[PERMUTE3:[0-9]+]] = torch.aten.permute %{{[^ ,]+}}, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[1,2,3,2],f32>
// CHECK: func.return %{{[^ ,]+}} :
func.func @transposed_depthwise(%x: !torch.vtensor<[1,2,3],f32>, %w: !torch.vtensor<[2,1,2],f32>) -> (!torch.vtensor<[1,2,6],f32>) {
  %none = torch.constant.none
  %int2 = torch.constant.int 2
  %int0 = torch.constant.int 0
  %int1 = torch.constant.int 1
  %true = torch.constant.bool true
  %0 = torch.prim.ListConstruct %int2 : (!torch.int) -> !torch.list<int>
  %1 = torch.prim.ListConstruct %int0 : (!torch.int) -> !torch.list<int>
  %2 = torch.prim.ListConstruct %int1 : (!torch.int) -> !torch.list<int>
  %3 = torch.aten.convolution %x, %w, %none, %0, %1, %2, %true, %1, %int2 : !torch.vtensor<[1,2,3],f32>, !torch.vtensor<[2,1,2],f32>, !torch.none, !torch.list<int>, !torch.list<int>, !torch.list<int>, !torch.bool, !torch.list<int>, !torch.int -> !torch.vtensor<[1,2,6],f32>
  func.return %3 : !torch.vtensor<[1,2,6],f32>
}
