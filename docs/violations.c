/* Reproduces each violation and crash in violations.md, with nothing but OpenCL.
 *
 *     cc violations.c -lOpenCL -lm -o violations
 *     OCL_ICD_VENDORS=<the driver's .icd file> ./violations options.default-language
 *
 * It uses the first device of the first platform, and exits with 1 if it reproduces the
 * violation, 0 if it does not, and 3 if a setup step fails.
 */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL(body) "kernel void k(global float *v) {\n" body "\n}"
#define STORE_ONE KERNEL("*v = 1;")

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_event launch_event;
static const char *rule_id, *rule_case;

static void require(int succeeded) {
    if (!succeeded) exit(3);
}

/* Sets rule_case to the part of rule_id after the colon, and returns whether the rest is `rule`. */
static int match_rule(const char *rule) {
    size_t length = strlen(rule);
    rule_case = rule_id + strcspn(rule_id, ":") + !!strchr(rule_id, ':');
    return !strncmp(rule_id, rule, length) && (!rule_id[length] || rule_id[length] == ':');
}

static cl_int log_result(const char *function_name, cl_int code) {
    printf("%s returns %d\n", function_name, code);
    return code;
}

static cl_int build_program(const char *source, const char *options) {
    program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    printf("%s\noptions \"%s\": ", source, options);
    return log_result("clBuildProgram", clBuildProgram(program, 0, NULL, options, NULL, NULL));
}

static cl_int link_program(const char *options) {
    const char *source = STORE_ONE;
    cl_int code;
    cl_program object = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    require(!clCompileProgram(object, 0, NULL, "", 0, NULL, NULL, NULL, NULL));
    program = clLinkProgram(context, 0, NULL, options, 1, &object, NULL, NULL, &code);
    printf("options \"%s\": ", options);
    return log_result("clLinkProgram", code);
}

/* Launches kernel k on {first, 128}, with no local size, and returns the first element. */
static float run_kernel(const char *source, const char *options, float first, size_t global_size) {
    float v[2] = {first, 128};
    require(!build_program(source, options));
    cl_kernel kernel = clCreateKernel(program, "k", NULL);
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof v, v, NULL);
    require(!clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    require(!clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global_size, NULL, 0, NULL,
                                    &launch_event));
    require(!clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof v, v, 0, NULL, NULL));
    printf("from %g the kernel computes %.9g\n", first, v[0]);
    return v[0];
}

static cl_int query_end_time(void) {
    cl_ulong time;
    clFinish(queue);
    return log_result("clGetEventProfilingInfo, on a queue made without profiling,",
                      clGetEventProfilingInfo(launch_event, CL_PROFILING_COMMAND_END, sizeof time,
                                              &time, NULL));
}

static int reproduce_violation(void) {
    char text[8192] = "";
    cl_ulong bits = 0;

    if (match_rule("options.standard"))
        return require(!build_program(STORE_ONE, "")), build_program(STORE_ONE, rule_case) != 0;
    if (match_rule("options.define-quoted"))
        return build_program(KERNEL("*v = N;"), "-D N=\"3 + 4\""), 0;
    if (match_rule("options.fast-math-macro"))
        return run_kernel(KERNEL("#ifdef __FAST_RELAXED_MATH__\n*v = 1;\n#endif"),
                          "-cl-fast-relaxed-math", 0, 1) != 1;
    if (match_rule("options.single-constants"))
        return run_kernel("#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
                          KERNEL("*v = *v * 0.1 == 0.1f;"),
                          "-cl-single-precision-constant", 1, 1) != 1;
    if (match_rule("options.exact-division")) {
        clGetDeviceInfo(device, CL_DEVICE_SINGLE_FP_CONFIG, sizeof bits, &bits, NULL);
        printf("CL_DEVICE_SINGLE_FP_CONFIG is %#lx\n", (unsigned long)bits);
        return !(bits & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) &&
               !build_program(STORE_ONE, "-cl-fp32-correctly-rounded-divide-sqrt");
    }
    if (match_rule("options.default-language"))
        return run_kernel(KERNEL("*v = __OPENCL_C_VERSION__;"), "", 0, 1) != 120;
    if (match_rule("options.language")) {
        cl_name_version versions[16] = {0};
        require(!clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_ALL_VERSIONS, sizeof versions,
                                 versions, NULL));
        for (int i = 0; i < 16; i++)
            if (versions[i].version == CL_MAKE_VERSION(2, 0, 0)) return 0;
        clGetDeviceInfo(device, CL_DEVICE_OPENCL_C_VERSION, sizeof text, text, NULL);
        printf("\"%s\", and 2.0 is not in CL_DEVICE_OPENCL_C_ALL_VERSIONS\n", text);
        return !strncmp(text, "OpenCL C 1.", 11) && !build_program(STORE_ONE, "-cl-std=CL2.0");
    }
    if (match_rule("options.werror")) {
        cl_int code = build_program(KERNEL("*v == 1;"), "-Werror");
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof text, text, NULL);
        puts(text);
        return !code && strstr(text, "warning");
    }
    if (match_rule("options.not-sticky")) {
        require(!build_program(KERNEL("*v == 1;"), "") && !build_program(STORE_ONE, "-Werror"));
        return build_program(KERNEL("*v == 2;"), "") != 0;
    }
    if (match_rule("options.read-back")) {
        require(!link_program("-create-library"));
        clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS, sizeof text, text, NULL);
        printf("CL_PROGRAM_BUILD_OPTIONS is \"%s\"\n", text);
        return !strstr(text, "-create-library");
    }
    if (match_rule("options.rebuild-in-use")) {
        require(!build_program(STORE_ONE, "") && clCreateKernel(program, "k", NULL));
        return log_result("clBuildProgram, while a kernel exists,",
                          clBuildProgram(program, 0, NULL, "", NULL, NULL)) != CL_INVALID_OPERATION;
    }
    if (match_rule("options.link")) return require(!link_program("")), link_program(rule_case) != 0;
    if (match_rule("math.no-reassociation"))
        return run_kernel(KERNEL("float s = v[0]; int n = v[1];\n"
                                 "for (int i = 0; i < n; i++) { s = 10.f - s; s = 10.f - s; }\n"
                                 "*v = s;"),
                          "", 1e-30f, 1) != 0;
    if (match_rule("math.signed-zero"))
        return !!signbit(run_kernel(KERNEL("*v = *v + 0.0f;"), *rule_case == '-' ? rule_case : "",
                                    -0.0f, 1));
    if (match_rule("deprecated.set-queue-property") ||
        match_rule("deprecated.set-queue-profiling")) {
        if (log_result("clSetCommandQueueProperty",
                       clSetCommandQueueProperty(queue, CL_QUEUE_PROFILING_ENABLE, CL_TRUE, NULL)))
            return 0;
        if (match_rule("deprecated.set-queue-profiling"))
            return run_kernel(STORE_ONE, "", 0, 1), query_end_time() != 0;
        clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof bits, &bits, NULL);
        printf("CL_QUEUE_PROPERTIES is %#lx\n", (unsigned long)bits);
        return bits != CL_QUEUE_PROFILING_ENABLE;
    }
    if (match_rule("deprecated.set-queue-invalid"))
        return !log_result("clSetCommandQueueProperty for bit 20",
                           clSetCommandQueueProperty(queue, 1 << 20, CL_TRUE, NULL));
    if (match_rule("deprecated.queue-without-profiling"))
        return run_kernel(STORE_ONE, "", 0, 1), query_end_time() != CL_PROFILING_INFO_NOT_AVAILABLE;
    if (match_rule("deprecated.function") && !strcmp(rule_case, "clEnqueueWaitForEvents")) {
        run_kernel(STORE_ONE, "", 0, 1);
        return log_result(rule_case, clEnqueueWaitForEvents(queue, 1, &launch_event)) != 0;
    }
    if (match_rule("capture.empty-local")) {
        require(!build_program("kernel void k(local int *scratch) {}", ""));
        clGetDeviceInfo(device, CL_DEVICE_VERSION, sizeof text, text, NULL);
        cl_int code = log_result("clSetKernelArg, with 0 bytes,",
                                 clSetKernelArg(clCreateKernel(program, "k", NULL), 0, 0, NULL));
        return strcmp(text, "OpenCL 3.1") < 0 && code != CL_INVALID_ARG_SIZE;
    }
    if (match_rule("features.extension-macro")) {
        require(!clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS, sizeof text, text, NULL));
        printf("cl_khr_fp16 is %s\n", strstr(text, "cl_khr_fp16") ? "listed" : "not listed");
        return run_kernel(KERNEL("#ifdef cl_khr_fp16\n*v = 1;\n#endif"), "", 0, 1) !=
               !!strstr(text, "cl_khr_fp16");
    }
    fprintf(stderr, "Give one of the rules in violations.md, not \"%s\".\n", rule_id);
    exit(3);
}

int main(int argc, char **argv) {
    cl_platform_id platform;
    char version[256];
    rule_id = argc > 1 ? argv[1] : "";
    setbuf(stdout, NULL);
    require(!clGetPlatformIDs(1, &platform, NULL));
    require(!clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    clGetPlatformInfo(platform, CL_PLATFORM_VERSION, sizeof version, version, NULL);
    puts(version);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    int reproduced = reproduce_violation();
    puts(reproduced ? "reproduced" : "not reproduced");
    return reproduced;
}
