// Both of CATLASS's visitor kernels. They differ in where the cube leaves a block.
#pragma once
#include "catlass/arch/cross_core_sync.hpp"
#include "catlass/arch/resource.hpp"
#include "catlass/epilogue/dispatch_policy.hpp"
#include "catlass/gemm_coord.hpp"
#include "catlass/matrix_coord.hpp"
#include "tla/tensor.hpp"

namespace Standin {

template <class Mmad, class Epilogue, class Scheduler, bool InUb>
class VisitorKernel {
    using GemmCoord = Catlass::GemmCoord;
    using EVG = typename Epilogue::EVG;
    using C = typename Mmad::ElementC;
    static_assert(std::is_same_v<typename Epilogue::DispatchPolicy,
                                 Catlass::Epilogue::EpilogueVisitor<InUb>> &&
                      Mmad::standinWritesUb == InUb,
                  "The kernel, its tile copy and its epilogue disagree on the path of C.");
    static_assert(std::is_same_v<C, typename Epilogue::ElementC>,
                  "The cube and the epilogue disagree on the type of C.");

   public:
    struct Arguments {
        GemmCoord problemShape;
        GM_ADDR ptrA;
        typename Mmad::LayoutA layoutA;
        GM_ADDR ptrB;
        typename Mmad::LayoutB layoutB;
        GM_ADDR ptrC;
        typename Mmad::LayoutC layoutC;
        GM_ADDR ptrBias;
        typename EVG::Arguments evg;
    };
    struct Params {
        Arguments given;
        GM_ADDR workspace;
        typename Epilogue::Params epilogue;
    };

    static bool CanImplement(Arguments const& given) {
        return EVG::can_implement(given.problemShape, given.evg);
    }
    static size_t GetWorkspaceSize(Arguments const& given) {
        return BytesOfC(given) + EVG::get_workspace_size(given.problemShape, given.evg);
    }
    static Params ToUnderlyingArguments(Arguments const& given, uint8_t* workspace) {
        uint8_t* shares = workspace ? workspace + BytesOfC(given) : nullptr;
        return {given,
                workspace,
                {EVG::to_underlying_arguments(given.problemShape, given.evg, shares)}};
    }

    void operator()(Params const& params) {
        using namespace Catlass::Arch;
        GemmCoord problem = params.given.problemShape;
        typename Mmad::L1TileShape l1;
        GemmCoord tile(tla::get<0>(l1), tla::get<1>(l1), tla::get<2>(l1));
        Resource<typename Mmad::ArchTag> resource;
        Mmad mmad(resource);
        Epilogue epilogue(resource, params.epilogue);
        Scheduler scheduler(problem, Catlass::MatrixCoord(tile.GetCoordMN()));
        auto allA = InGm<typename Mmad::ElementA>(params.given.ptrA, params.given.layoutA);
        auto allB = InGm<typename Mmad::ElementB>(params.given.ptrB, params.given.layoutB);

        if (InUb && !IsCube()) ReleaseUb();
        uint32_t count = scheduler.GetCoreLoops();
        for (uint32_t task = CubeIndex(); task < count; task += CubeCount()) {
            GemmCoord at = scheduler.GetBlockCoord(task);
            GemmCoord size = scheduler.GetActualBlockShape(at), corner = at * tile;
            auto c = PlaceOfC(params, epilogue, corner, size);
            if ASCEND_IS_AIC {
                auto a = GetTile(allA, tla::MakeCoord(corner.m(), 0u),
                                 tla::MakeShape(size.m(), size.k()));
                auto b = GetTile(allB, tla::MakeCoord(0u, corner.n()),
                                 tla::MakeShape(size.k(), size.n()));
                if (InUb) AwaitUb();
                mmad(a, b, c, size);
                AnnounceBlock();
            } else {
                AwaitBlock();
                epilogue(tile, at, size, c);
                if (InUb) ReleaseUb();
            }
        }
        if (InUb && IsCube()) AwaitUb();
        AscendC::PipeBarrier<PIPE_ALL>();
    }

   private:
    static size_t BytesOfC(Arguments const& given) {
        return InUb ? 0 : sizeof(C) * given.problemShape.m() * given.problemShape.n();
    }
    template <class T, class Layout>
    static auto InGm(GM_ADDR pointer, Layout const& layout) {
        AscendC::GlobalTensor<T> gm;
        gm.SetGlobalBuffer(reinterpret_cast<T*>(pointer));
        return tla::MakeTensor(gm, layout, Catlass::Arch::PositionGM{});
    }
    static auto PlaceOfC(Params const& params, Epilogue& epilogue, GemmCoord const& corner,
                         GemmCoord const& size) {
        if constexpr (InUb) {
            return epilogue.GetMmadUbTensor(size);
        } else {
            GemmCoord problem = params.given.problemShape;
            auto layout = tla::MakeLayout<C, Catlass::layout::RowMajor>(problem.m(), problem.n());
            return GetTile(InGm<C>(params.workspace, layout),
                           tla::MakeCoord(corner.m(), corner.n()),
                           tla::MakeShape(size.m(), size.n()));
        }
    }

    // In mode 0x4, the cube reaches its second vector core by adding 16 to an id.
    static constexpr int blockIsReady = 0, ubIsFree = 1, second = 16;

    static void ReleaseUb() { SetCrossFlag(0x4, PIPE_V, ubIsFree); }
    static void AwaitUb() {
        WaitCrossFlag(0x4, PIPE_FIX, ubIsFree);
        WaitCrossFlag(0x4, PIPE_FIX, ubIsFree + second);
    }
    void AnnounceBlock() {
        if (!InUb) return Catlass::Arch::CrossCoreSetFlagWithReverse<0x2, PIPE_FIX>(flag_);
        SetCrossFlag(0x4, PIPE_FIX, blockIsReady);
        SetCrossFlag(0x4, PIPE_FIX, blockIsReady + second);
    }
    void AwaitBlock() {
        if (!InUb) return Catlass::Arch::CrossCoreWaitFlagWithReverse<0x2, PIPE_MTE2>(flag_);
        WaitCrossFlag(0x4, PIPE_V, blockIsReady);
    }

    Catlass::Arch::CrossCoreFlagWithReverse<> flag_{0, 1};
};

}  // namespace Standin
