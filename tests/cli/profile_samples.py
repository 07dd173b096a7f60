"""Made-up profiles in the vendor's formats."""

from pathlib import Path

from catlass_py.tuning import estimate

TUNER = "case_id,task_duration(us),device_id,operation,description,m,n,k,A,B,C\n"
SUMMARY = (
    "Device_id,Model ID,Task ID,Stream ID,Op Name,OP Type,OP State,Task Type,Task Start Time(us),"
    "Task Duration(us),Task Wait Time(us),Block Dim,Mix Block Dim,HF32 Eligible,Input Shapes,"
    "Input Data Types,Input Formats,Output Shapes,Output Data Types,Output Formats,Context ID\n"
)
OP = (
    "Op Name,Op Type,Task Duration(us),Block Dim,Mix Block Dim,Device Id,Pid,Current Freq,"
    "Rated Freq,\n"
)
PIPES = "block_id,sub_block_id,aiv_vec_ratio,aic_time(us),aic_cube_time(us),\n"
HALVES = "fp16xRowMajor_fp16xColumnMajor_fp16xRowMajor"


def tuner_line(
    time, shape=(512, 512, 1024), tile=(128, 256, 256), kernel="00_basic_matmul", tensors=HALVES
):
    tiles = "{0}x{1}x{2}_{0}x{1}x64".format(*tile)
    description = f"catlass_gemm_{kernel}_{tensors}_{tiles}_swizzle3x1"
    return (
        f"1,{time},0,Gemm,{description},{','.join(map(str, shape))},fp16:row,fp16:column,fp16:row\n"
    )


def tuner_estimate(arch, shape, tile=(128, 256, 256)):
    """The time of the kernel of `tuner_line`."""
    params = dict(zip(("base_m", "base_n", "l1_k"), tile, strict=True))
    params |= {"l0_k": 64, "swizzle_offset": 3, "swizzle_direction": 1}
    types = {"dtype": "fp16", "out_dtype": "fp16", "layout_b": "column"}
    return estimate("identity_swizzle", shape, arch=arch, **types, **params).time_us


def summary_line(
    inputs,
    output,
    time=41.2,
    op="MatMulV2",
    types="DT_BF16;DT_BF16",
    out="DT_BF16",
    formats="ND;ND",
    core="AI_CORE",
    hf32="NO",
):
    def quoted(shapes):
        return shapes if shapes == "N/A" else f'"""{shapes}"""'

    return (
        f"0,4294967295,7,2,mm,{op},dynamic,{core},1700000000000000.125\t,{time},3.1,20,0,{hf32},"
        f"{quoted(inputs)},{types},{formats},{quoted(output)},{out},ND,N/A\n"
    )


def as_kernel_details(text):
    header, _, rows = text.partition("\n")
    for old, new in [("Op Name", "Name"), ("OP Type", "Type"), ("Task Type", "Accelerator Core")]:
        header = header.replace(old, new)
    header = header.replace("Task Start", "Start").replace("Task Duration", "Duration")
    return header.replace("Block Dim", "Block Num") + "\n" + rows


def write_op(
    folder, time, name="my_kernel", kind="cube", blocks=20, freq=1800, pipes=None, stamp=""
):
    Path(folder).mkdir(parents=True)
    row = f"{name},{kind},{time},{blocks},NA,0,4711,{freq},1800,\n"
    Path(folder, f"OpBasicInfo{stamp}.csv").write_text(OP + row)
    if pipes:
        rows = "0,cube0,NA,80.0,{},\n0,vector0,{},NA,NA,\n".format(*pipes)
        Path(folder, f"PipeUtilization{stamp}.csv").write_text(PIPES + rows)
