# An installed tree that can be moved, and CPack's archive of it.

include(CMakePackageConfigHelpers)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/phasebake")
install(TARGETS phasebake EXPORT phasebake INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT phasebake NAMESPACE phasebake:: FILE phasebakeConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(phasebakeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${PROJECT_BINARY_DIR}/phasebakeConfigVersion.cmake" DESTINATION "${package_folder}")
install(DIRECTORY ../../examples/c ../../examples/cpp DESTINATION "${CMAKE_INSTALL_DOCDIR}/examples" OPTIONAL)

file(RELATIVE_PATH pkgconfig_to_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/phasebake.pc.in phasebake.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/phasebake.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# An installed target finds a dependency where it lies. `outside` says whether that is not a system folder.
function(find_in_place target library)
  get_filename_component(folder "${library}" DIRECTORY)
  set(outside OFF PARENT_SCOPE)
  if(NOT folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "${folder}")
    set(outside ON PARENT_SCOPE)
  endif()
endfunction()

if(PHASEBAKE_BUILD_RUN)
  file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set_property(TARGET phasebake-run APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  get_target_property(opencv_library opencv_core LOCATION)
  find_in_place(phasebake-run "${opencv_library}")
  install(TARGETS phasebake-run)
endif()

# Copy a CPU backend's libraries into a folder of our own, where no other program's can clash with them.
# They travel only with their licences.
function(carry name library)
  cmake_parse_arguments(PARSE_ARGV 2 own "" "" "FILES;LICENCES")
  get_filename_component(folder "${library}" DIRECTORY)
  list(TRANSFORM own_FILES PREPEND "${folder}/")
  list(TRANSFORM own_LICENCES PREPEND "${folder}/../")
  file(GLOB files ${own_FILES})
  file(GLOB licences ${own_LICENCES})
  if(licences)
    install(FILES ${files} DESTINATION "${CMAKE_INSTALL_LIBDIR}/phasebake")
    install(FILES ${licences} DESTINATION "${CMAKE_INSTALL_DOCDIR}/licences/${name}")
    set_property(TARGET phasebake APPEND PROPERTY INSTALL_RPATH "$ORIGIN/phasebake")
    return()
  endif()
  find_in_place(phasebake "${library}")
  if(outside)
    set(left_in_place ${left_in_place} "${name} in ${folder}" PARENT_SCOPE)
  endif()
endfunction()

if(PHASEBAKE_WITH_OPENVINO)
  get_target_property(openvino_library openvino::runtime LOCATION)
  # As its wheel lays them out. A compiled model is read back by the IR front end.
  set(wheel "../openvino-*.dist-info/licenses")
  carry(openvino "${openvino_library}"
    FILES libopenvino.so.* libopenvino_*_cpu_plugin.so libopenvino_onnx_frontend.so.* libopenvino_ir_frontend.so.*
      libtbb.so.* libtbbbind*.so.* libtbbmalloc.so.* libhwloc.so.*
    LICENCES ${wheel}/LICENSE ${wheel}/licensing/*)
endif()
if(PHASEBAKE_WITH_ONNXRUNTIME)
  # As its release archive lays them out.
  carry(onnxruntime "${OnnxRuntime_LIBRARY}"
    FILES libonnxruntime.so.* libonnxruntime_providers_shared.so libonnxruntime_providers_cuda.so
    LICENCES LICENSE ThirdPartyNotices.txt)
endif()
# What is compiled in has its licence where apt puts it.
foreach(package IN ITEMS nlohmann-json3-dev libcli11-dev)
  install(FILES "/usr/share/doc/${package}/copyright" DESTINATION "${CMAKE_INSTALL_DOCDIR}/licences/${package}"
    OPTIONAL)
endforeach()
# NVIDIA's libraries are the target machine's own.
foreach(library IN ITEMS "${OPENSSL_CRYPTO_LIBRARY}" "${TensorRT_LIBRARY}" "${TensorRT_PARSER_LIBRARY}"
    "${CUDA_cudart_LIBRARY}")
  if(library)
    find_in_place(phasebake "${library}")
  endif()
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  if(left_in_place)
    list(JOIN left_in_place ", and " left_in_place)
    message(STATUS "No licence lies beside ${left_in_place}. The installation will use it there, and CPack is off.")
    file(REMOVE "${PROJECT_BINARY_DIR}/CPackConfig.cmake")
  else()
    set(CPACK_GENERATOR TGZ)
    set(CPACK_SYSTEM_NAME "linux-${CMAKE_SYSTEM_PROCESSOR}")
    include(CPack)
  endif()
endif()
