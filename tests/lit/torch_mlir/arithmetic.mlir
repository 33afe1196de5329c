// RUN: onnx-lower-opt %s --split-input-file -p legalize-for-torch-mlir | filecheck %s
// Elementwise ops that torch-mlir or IREE get wrong.

// A NaN in the first operand is passed on.
// CHECK-LABEL: func.func @maximum(
// CHECK: %[[NE:[0-9]+]] = torch.aten.ne.Tensor %a, %a : {{.*}} -> !torch.vtensor<[3],i1>
// CHECK: %[[MAXIMUM:[0-9]+]] = torch.aten.maximum %a, %b {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %[[NE]], %a, %[[MAXIMUM]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE]] :
func.func @maximum(%a: !torch.vtensor<[3],f32>, %b: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.maximum %a, %b : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// A constant goes first, and then nothing is lost.
// CHECK-LABEL: func.func @maximum_with_constant(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0.0> : tensor<f32>) :
// CHECK: %[[MAXIMUM:[0-9]+]] = torch.aten.maximum %[[LITERAL]], %a : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[MAXIMUM]] :
func.func @maximum_with_constant(%a: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.vtensor.literal(dense<0.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.maximum %a, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  func.return %1 : !torch.vtensor<[3],f32>
}

// -----

// The sign of NaN is NaN.
// CHECK-LABEL: func.func @sign(
// CHECK: %[[NE:[0-9]+]] = torch.aten.ne.Tensor %x, %x : {{.*}} -> !torch.vtensor<[3],i1>
// CHECK: %[[SIGN:[0-9]+]] = torch.aten.sign %x {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %[[NE]], %x, %[[SIGN]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE]] :
func.func @sign(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.sign %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// NaN does not equal itself.
// CHECK-LABEL: func.func @equal(
// CHECK: %[[NE:[0-9]+]] = torch.aten.ne.Tensor %x, %x : {{.*}} -> !torch.vtensor<[3],i1>
// CHECK: %[[LOGICAL_NOT:[0-9]+]] = torch.aten.logical_not %[[NE]] : {{.*}} -> !torch.vtensor<[3],i1>
// CHECK: func.return %[[LOGICAL_NOT]] :
func.func @equal(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],i1>) {
  %0 = torch.aten.eq.Tensor %x, %x : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],i1>
  func.return %0 : !torch.vtensor<[3],i1>
}

// -----

// An integer is subtracted from 0.
// CHECK-LABEL: func.func @negation(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<0> : tensor<si64>) :
// CHECK: %[[SUB:[0-9]+]] = torch.aten.sub.Tensor %[[LITERAL]], %x, %int1 : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: func.return %[[SUB]] :
func.func @negation(%x: !torch.vtensor<[3],si64>) -> (!torch.vtensor<[3],si64>) {
  %0 = torch.aten.neg %x : !torch.vtensor<[3],si64> -> !torch.vtensor<[3],si64>
  func.return %0 : !torch.vtensor<[3],si64>
}

// -----

// It is made in a wider signed type.
// CHECK-LABEL: func.func @unsigned_division(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %a, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %b, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor_mode %[[TO]], %[[TO2]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[TO3:[0-9]+]] = torch.aten.to.dtype %[[DIV]], %int0, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],ui8>
// CHECK: func.return %[[TO3]] :
func.func @unsigned_division(%a: !torch.vtensor<[3],ui8>, %b: !torch.vtensor<[3],ui8>) -> (!torch.vtensor<[3],ui8>) {
  %str = torch.constant.str "trunc"
  %0 = torch.aten.div.Tensor_mode %a, %b, %str : !torch.vtensor<[3],ui8>, !torch.vtensor<[3],ui8>, !torch.str -> !torch.vtensor<[3],ui8>
  func.return %0 : !torch.vtensor<[3],ui8>
}

// -----

// Half the dividend fits a signed division.
// CHECK-LABEL: func.func @uint64_division(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %a, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %b, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[BITWISE_RIGHT_SHIFT:[0-9]+]] = torch.aten.bitwise_right_shift.Tensor %[[TO]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[BITWISE_AND:[0-9]+]] = torch.aten.bitwise_and.Tensor %[[BITWISE_RIGHT_SHIFT]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[DIV:[0-9]+]] = torch.aten.div.Tensor_mode %[[BITWISE_AND]], %[[TO2]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[TO3:[0-9]+]] = torch.aten.to.dtype %{{[^ ,]+}}, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si64>
// CHECK: %[[TO4:[0-9]+]] = torch.aten.to.dtype %{{[^ ,]+}}, %int4, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],ui64>
// CHECK: func.return %[[TO4]] :
func.func @uint64_division(%a: !torch.vtensor<[3],ui64>, %b: !torch.vtensor<[3],ui64>) -> (!torch.vtensor<[3],ui64>) {
  %str = torch.constant.str "trunc"
  %0 = torch.aten.div.Tensor_mode %a, %b, %str : !torch.vtensor<[3],ui64>, !torch.vtensor<[3],ui64>, !torch.str -> !torch.vtensor<[3],ui64>
  func.return %0 : !torch.vtensor<[3],ui64>
}

// -----

// The remainder of the magnitudes is exact.
// CHECK-LABEL: func.func @fmod(
// CHECK: %[[ABS:[0-9]+]] = torch.aten.abs %a : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[ABS2:[0-9]+]] = torch.aten.abs %b : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[REMAINDER:[0-9]+]] = torch.aten.remainder.Tensor %[[ABS]], %[[ABS2]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[NEG:[0-9]+]] = torch.aten.neg %[[REMAINDER]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %[[NEG]], %[[REMAINDER]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE]] :
func.func @fmod(%a: !torch.vtensor<[3],f32>, %b: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.fmod.Tensor %a, %b : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// The base is made positive, and the sign comes after.
// CHECK-LABEL: func.func @power(
// CHECK: %[[ABS:[0-9]+]] = torch.aten.abs %a : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[POW:[0-9]+]] = torch.aten.pow.Tensor_Tensor %[[ABS]], %b {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[POW]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[NEG:[0-9]+]] = torch.aten.neg %[[WHERE]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE2:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %[[NEG]], %[[WHERE]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE3:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[WHERE2]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE3]] :
func.func @power(%a: !torch.vtensor<[3],f32>, %b: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.pow.Tensor_Tensor %a, %b : !torch.vtensor<[3],f32>, !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// A small constant whole exponent is right as it is.
// CHECK-LABEL: func.func @whole_power(
// CHECK: %[[LITERAL:[0-9]+]] = torch.vtensor.literal(dense<3.0> : tensor<f32>) :
// CHECK: %[[POW:[0-9]+]] = torch.aten.pow.Tensor_Tensor %a, %[[LITERAL]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[POW]] :
func.func @whole_power(%a: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.vtensor.literal(dense<3.0> : tensor<f32>) : !torch.vtensor<[],f32>
  %1 = torch.aten.pow.Tensor_Tensor %a, %0 : !torch.vtensor<[3],f32>, !torch.vtensor<[],f32> -> !torch.vtensor<[3],f32>
  func.return %1 : !torch.vtensor<[3],f32>
}

// -----

// It becomes products.
// CHECK-LABEL: func.func @integer_power(
// CHECK: %[[MUL:[0-9]+]] = torch.aten.mul.Tensor %a, %a : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: %[[MUL2:[0-9]+]] = torch.aten.mul.Tensor %[[MUL]], %[[MUL]] : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: %[[MUL3:[0-9]+]] = torch.aten.mul.Tensor %[[MUL2]], %a : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: func.return %[[MUL3]] :
func.func @integer_power(%a: !torch.vtensor<[3],si32>) -> (!torch.vtensor<[3],si32>) {
  %0 = torch.vtensor.literal(dense<5> : tensor<si32>) : !torch.vtensor<[],si32>
  %1 = torch.aten.pow.Tensor_Tensor %a, %0 : !torch.vtensor<[3],si32>, !torch.vtensor<[],si32> -> !torch.vtensor<[3],si32>
  func.return %1 : !torch.vtensor<[3],si32>
}

// -----

// The conversion goes through a wider signed type.
// CHECK-LABEL: func.func @float_to_unsigned(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int3, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[TO]], %int2, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],ui16>
// CHECK: func.return %[[TO2]] :
func.func @float_to_unsigned(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],ui16>) {
  %int2 = torch.constant.int 2
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.aten.to.dtype %x, %int2, %false, %false, %none : !torch.vtensor<[3],f32>, !torch.int, !torch.bool, !torch.bool, !torch.none -> !torch.vtensor<[3],ui16>
  func.return %0 : !torch.vtensor<[3],ui16>
}

// -----

// Between integers it is a conversion.
// CHECK-LABEL: func.func @bit_cast(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int3, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: func.return %[[TO]] :
func.func @bit_cast(%x: !torch.vtensor<[3],ui32>) -> (!torch.vtensor<[3],si32>) {
  %int3 = torch.constant.int 3
  %0 = torch.aten.view.dtype %x, %int3 : !torch.vtensor<[3],ui32>, !torch.int -> !torch.vtensor<[3],si32>
  func.return %0 : !torch.vtensor<[3],si32>
}

// -----

// A scalar gets an axis for the while.
// CHECK-LABEL: func.func @scalar_bit_cast(
// CHECK: %[[LIST:[0-9]+]] = torch.prim.ListConstruct %int1 :
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view %x, %[[LIST]] : {{.*}} -> !torch.vtensor<[1],f32>
// CHECK: %[[VIEW2:[0-9]+]] = torch.aten.view.dtype %[[VIEW]], %int3 : {{.*}} -> !torch.vtensor<[1],si32>
// CHECK: %[[LIST2:[0-9]+]] = torch.prim.ListConstruct  :
// CHECK: %[[VIEW3:[0-9]+]] = torch.aten.view %[[VIEW2]], %[[LIST2]] : {{.*}} -> !torch.vtensor<[],si32>
// CHECK: func.return %[[VIEW3]] :
func.func @scalar_bit_cast(%x: !torch.vtensor<[],f32>) -> (!torch.vtensor<[],si32>) {
  %int3 = torch.constant.int 3
  %0 = torch.aten.view.dtype %x, %int3 : !torch.vtensor<[],f32>, !torch.int -> !torch.vtensor<[],si32>
  func.return %0 : !torch.vtensor<[],si32>
}

// -----

// The magnitude goes through log1p, or through log where its square would overflow.
// CHECK-LABEL: func.func @asinh(
// CHECK: %[[ABS:[0-9]+]] = torch.aten.abs %x : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[LOG1P:[0-9]+]] = torch.aten.log1p %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[LOG:[0-9]+]] = torch.aten.log %[[ABS]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[LOG1P]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE2:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %x, %[[WHERE]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE3:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[WHERE2]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE3]] :
func.func @asinh(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.asinh %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// Whole turns come off in fixed point first.
// CHECK-LABEL: func.func @sine(
// CHECK: %[[ABS:[0-9]+]] = torch.aten.abs %x : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[VIEW:[0-9]+]] = torch.aten.view.dtype %[[ABS]], %int3 : {{.*}} -> !torch.vtensor<[3],si32>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %{{[^ ,]+}}, %[[ABS]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[SIN:[0-9]+]] = torch.aten.sin %[[WHERE]] {onnx_lower.legal = true} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[NEG:[0-9]+]] = torch.aten.neg %[[SIN]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[WHERE2:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %[[NEG]], %[[SIN]] : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: func.return %[[WHERE2]] :
func.func @sine(%x: !torch.vtensor<[3],f32>) -> (!torch.vtensor<[3],f32>) {
  %0 = torch.aten.sin %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],f32>
  func.return %0 : !torch.vtensor<[3],f32>
}

// -----

// In float64 it corrects for the rounding of the power.
// CHECK-LABEL: func.func @expm1(
// CHECK: %[[EXP:[0-9]+]] = torch.aten.exp %x : {{.*}} -> !torch.vtensor<[3],f64>
// CHECK: %[[LOG:[0-9]+]] = torch.aten.log %[[EXP]] : {{.*}} -> !torch.vtensor<[3],f64>
// CHECK: %[[WHERE:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %x, %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f64>
// CHECK: %[[WHERE2:[0-9]+]] = torch.aten.where.self %{{[^ ,]+}}, %[[WHERE]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f64>
// CHECK: func.return %[[WHERE2]] :
func.func @expm1(%x: !torch.vtensor<[3],f64>) -> !torch.vtensor<[3],f64> {
  %0 = torch.aten.expm1 %x : !torch.vtensor<[3],f64> -> !torch.vtensor<[3],f64>
  func.return %0 : !torch.vtensor<[3],f64>
}

// -----

// A narrow float is widened.
// CHECK-LABEL: func.func @half_gelu(
// CHECK: %[[TO:[0-9]+]] = torch.aten.to.dtype %x, %int6, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[GELU:[0-9]+]] = torch.aten.gelu %[[TO]], %{{[^ ,]+}} : {{.*}} -> !torch.vtensor<[3],f32>
// CHECK: %[[TO2:[0-9]+]] = torch.aten.to.dtype %[[GELU]], %int5, %false, %false, %none : {{.*}} -> !torch.vtensor<[3],f16>
// CHECK: func.return %[[TO2]] :
func.func @half_gelu(%x: !torch.vtensor<[3],f16>) -> (!torch.vtensor<[3],f16>) {
  %str = torch.constant.str "none"
  %0 = torch.aten.gelu %x, %str : !torch.vtensor<[3],f16>, !torch.str -> !torch.vtensor<[3],f16>
  func.return %0 : !torch.vtensor<[3],f16>
}
